"""Raw text to a data-bin."""

import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich.progress import Progress

from fairseq_ext.corpus.binarise import Binariser
from fairseq_ext.corpus.holdout import HELD_OUT, carve
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.sources import RawFolder, Source
from fairseq_ext.corpus.spool import Sentences, Spool
from fairseq_ext.corpus.subword_training import read_subwords, train_subwords
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats import databin
from fairseq_ext.formats.folders import replacing, write_manifest
from fairseq_ext.formats.languages import Language, Pair

BLANK = "blank on a side"


@dataclass
class PairSummary:
    kept: dict[str, int]
    """By split."""
    carved: list[str]
    dropped: dict[str, int]
    """By reason."""


@dataclass
class Summary:
    vocabulary: int
    unknown_tokens: int
    """In the training split."""
    pairs: dict[str, PairSummary]
    """The two directions of the same files count once."""


def prepare(
    raw: Path,
    pairs: list[Pair] | list[Language],
    out: Path,
    options: PrepareOptions | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Parallel text for `pairs`, or monolingual text if they are languages."""
    options = options or PrepareOptions()
    progress = progress or Progress(disable=True)
    same = [f"{pair} needs two different languages" for pair in pairs if len(set(pair)) < len(pair)]
    refuse("cannot prepare with these flags", [*options.conflicts(), *same])
    subwords = read_subwords(options.subword_model) if options.subword_model else None
    with (
        replacing(out, databin.MANIFEST, databin.VERSION, inputs=[raw]) as folder,
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=f"{folder.name}.") as scratch,
    ):
        spools = _read(RawFolder(raw, Path(scratch)), pairs, options, progress)
        learning = progress.add_task("Learning subwords", total=None)
        carve(spools, options.held_out, options.seed)
        for spool in spools:
            _require_training_text(spool, spool.sizes["train"])
        subwords = subwords or train_subwords(spools, options)
        progress.update(learning, total=1, completed=1)
        (folder / databin.SUBWORD_MODEL).write_bytes(subwords.model)
        summary = _write(spools, Binariser(subwords, options), folder, progress)
        content = {
            "pairs" if isinstance(pairs[0], Pair) else "languages": list(map(str, pairs)),
            "options": {k: str(v) if isinstance(v, Path) else v for k, v in vars(options).items()},
            "summary": asdict(summary),
        }
        write_manifest(folder / databin.MANIFEST, databin.VERSION, content)
    return summary


def _read(
    raw: RawFolder, pairs: list[Pair] | list[Language], options: PrepareOptions, progress: Progress
) -> list[Spool]:
    found: dict[Pair | Language, dict[str, Any]] = {}
    for pair in pairs:
        if isinstance(pair, Language):
            found[pair] = raw.text_sources(pair.code, is_only_language=len(pairs) == 1)
        # fairseq reads the files of one direction for the other too.
        elif _files(raw.sources(pair)) != _files(found.get(pair.reversed(), {})):
            found[pair] = raw.sources(pair)
    spools = []
    for pair, sources in progress.track(found.items(), description="Reading"):
        spool = Spool(pair, raw.scratch)
        for split, source in sources.items():
            rows = source.read(pair, options.encoding)
            spool.write(split, rows if split == "test" else _without_blanks(rows, spool))
            if not spool.sizes[split]:
                raise UserError(f"{source.paths[0]} holds no sentences; fill it or remove it")
        spools.append(spool)
    return spools


def _files(sources: dict[str, Source]) -> set[Path]:
    return {path for source in sources.values() for path in source.paths}


def _without_blanks(rows: Iterator[Sentences], spool: Spool) -> Iterator[Sentences]:
    for row in rows:
        if all(row):
            yield row
        else:
            spool.dropped[BLANK] += 1


def _write(spools: list[Spool], binariser: Binariser, folder: Path, progress: Progress) -> Summary:
    bar = progress.add_task("Binarising", total=sum(sum(each.sizes.values()) for each in spools))
    summaries, dictionaries = {}, set()
    for spool in spools:
        pair, kept = spool.pair, {}
        for split in databin.SPLITS:
            if isinstance(pair, Pair):
                prefixes = [folder / f"{split}.{pair}.{language}" for language in pair]
                dictionaries |= {databin.dictionary_path(folder, language) for language in pair}
            else:
                prefixes = [folder / (pair.code if len(spools) > 1 else "") / split]
                prefixes[0].parent.mkdir(exist_ok=True)
                dictionaries.add(folder / databin.TEXT_DICTIONARY)
            kept[split] = binariser.write(spool, split, prefixes, partial(progress.advance, bar))
        _require_training_text(spool, kept["train"])
        summaries[str(pair)] = PairSummary(kept, spool.carved, dict(spool.dropped))
        if isinstance(pair, Pair):
            _keep_raw_text(spool, pair, folder)
    for path in dictionaries:
        binariser.write_dictionary(path)
    dictionary = binariser.dictionary
    return Summary(len(dictionary), dictionary.count[dictionary.unk()], summaries)


def _keep_raw_text(spool: Spool, pair: Pair, folder: Path) -> None:
    for split in HELD_OUT:
        for side, language in enumerate(pair):
            path = databin.text_path(folder, split, pair, language)
            path.parent.mkdir(exist_ok=True)
            with path.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{row[side]}\n" for row in spool.read(split))


def _require_training_text(spool: Spool, size: int) -> None:
    if not size:
        reasons = "; ".join(f"{count} {reason}" for reason, count in spool.dropped.items())
        raise UserError(
            f"no training text is left for {spool.pair}: {reasons or 'all is held out'}"
        )
