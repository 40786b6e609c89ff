"""Reads the text of each pair or language from RAW into a spool."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from rich.progress import Progress

from fairseq_ext.corpus.accounting import account
from fairseq_ext.corpus.discovery.listing import Listing
from fairseq_ext.corpus.discovery.raw_folder import NoTrainingText, RawFolder
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.sources import JoinedSource, Source, TextSource
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.errors import UserError
from fairseq_ext.text.languages import Language, Pair, fold, script_of, standard_code

_AnySource = Source | JoinedSource | TextSource
_Found = dict[Pair | Language, Mapping[str, _AnySource]]


def read_raw(
    raw: Path,
    scratch: Path,
    wanted: list[Pair] | list[Language],
    options: PrepareOptions,
    progress: Progress,
    model_codes: Collection[str] = (),
) -> tuple[RawFolder, list[Spool]]:
    """Read RAW. A model's own code, such as ``de_DE``, may have files with the plain ``de``."""
    listing = Listing(raw, scratch)

    def find(pairs: list[Pair | Language]) -> tuple[RawFolder, _Found]:
        files = RawFolder(raw, scratch, [p for p in pairs if isinstance(p, Pair)], options, listing)
        return files, _find(files, pairs)

    typed: list[Pair | Language] = list(wanted)
    plain = in_plain_codes(typed, model_codes)
    try:
        files, found = find(typed)
        names = typed
    except UserError as error:
        if plain == typed:
            raise
        try:
            files, found = find(plain)
            names = plain
        except NoTrainingText:
            raise error from None
    as_typed = dict(zip(names, typed, strict=True))
    tracked = progress.track(found, description="Reading")
    return files, [_spool(files, pair, found[pair], as_typed[pair]) for pair in tracked]


def in_plain_codes(
    wanted: list[Pair | Language], model_codes: Collection[str]
) -> list[Pair | Language]:
    """Shorten each of the model's codes, unless its script or a second language forbids it."""
    own, codes = set(map(fold, model_codes)), {code for each in wanted for code in each}
    short = [standard_code(code) for code in codes]
    plain = {
        code: name
        for code, name in zip(codes, short, strict=True)
        if fold(code) in own and short.count(name) == 1 and script_of(code) == script_of(name)
    }
    return [type(each)(*(plain.get(code, code) for code in each)) for each in wanted]


def _find(raw: RawFolder, pairs: list[Pair | Language]) -> _Found:
    found: _Found = {}
    for pair in pairs:
        if isinstance(pair, Language):
            found[pair] = raw.text_sources(pair.code, is_only_language=len(pairs) == 1)
        # fairseq reads the files of one direction for the other too.
        elif _paths(sources := raw.sources(pair)) != _paths(found.get(pair.reversed(), {})):
            found[pair] = sources
    return found


def _spool(
    raw: RawFolder, pair: Pair | Language, sources: Mapping[str, _AnySource], name: Pair | Language
) -> Spool:
    spool = Spool(name, raw.scratch)
    readings = {
        split: (source.paths[0], source.read(pair, raw.options.encoding))  # type: ignore[arg-type]
        for split, source in sources.items()
    }
    for split, origin in account(spool, readings).items():
        spool.files[split] = list(dict.fromkeys(map(raw.label, sources[origin].paths)))
    for source in sources.values():  # a public corpus's protocol drops records as it extracts them
        spool.dropped += (dropped := raw.known.dropped.get(source.paths[0], Counter()))
        spool.read_count += dropped.total()
    if "train" not in spool.sizes and not raw.options.subword_model:
        raise UserError(
            f"{raw.raw} marks all its text in {name} as held out; add training text, "
            "or name the model whose test set it is with --subword-model"
        )
    return spool


def _paths(sources: Mapping[str, _AnySource]) -> set[Path]:
    return {path for source in sources.values() for path in source.paths}
