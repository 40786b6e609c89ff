"""Raw text to a data-bin."""

import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from rich.progress import Progress

from fairseq_ext.corpus.holdout import HELD_OUT, carve
from fairseq_ext.corpus.listing import naming_archives
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.raw_folder import RawFolder
from fairseq_ext.corpus.reading import read_spools
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.corpus.subword_extension import extend_subwords
from fairseq_ext.corpus.subword_training import read_subwords, train_subwords
from fairseq_ext.corpus.summary import PairSummary, Summary
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats import databin
from fairseq_ext.formats.folders import replacing, write_manifest
from fairseq_ext.formats.languages import Language, Pair
from fairseq_ext.formats.subwords import Subwords


def prepare(
    raw: Path,
    pairs: list[Pair] | list[Language],
    out: Path,
    options: PrepareOptions | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Make a data-bin of parallel text for `pairs`, or of monolingual text for languages."""
    options = options or PrepareOptions()
    progress = progress or Progress(disable=True)
    parallel = [pair for pair in pairs if isinstance(pair, Pair)]
    conflicts = [f"{pair} needs two different languages" for pair in parallel if len(set(pair)) < 2]
    if options.columns and not parallel:
        conflicts.append("--columns is for parallel text, and does not go with --langs")
    refuse("cannot prepare with these flags", [*options.conflicts(), *conflicts])
    given = read_subwords(options.subword_model) if options.subword_model else None
    with (
        replacing(out, databin.MANIFEST, databin.VERSION, [raw, *options.inputs()]) as folder,
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=f"{folder.name}.") as scratch,
    ):
        with naming_archives(Path(scratch)):
            files = RawFolder(raw, Path(scratch), parallel, options)
            spools = read_spools(files, pairs, progress)
        options = replace(options, tokenised=options.tokenised or files.known.is_tokenised)
        learning = progress.add_task("Learning subwords", total=None)
        carve(spools, options.held_out, options.seed)
        for spool in spools:
            _require_training_text(spool, spool.sizes)
        subwords = _subwords_for(spools, given, options)
        progress.update(learning, total=1, completed=1)
        (folder / databin.SUBWORD_MODEL).write_bytes(subwords.model)
        summary = replace(
            _write(spools, subwords, options, folder, progress),
            unused=files.unused(),
            corpus=files.known.name,
            added_subwords=len(subwords.processor) - len((given or subwords).processor),
        )
        content = {
            "pairs" if parallel else "languages": list(map(str, pairs)),
            "options": {
                k: str(v) if isinstance(v, Path) else v for k, v in asdict(options).items()
            },
            "summary": asdict(summary),
        }
        write_manifest(folder / databin.MANIFEST, databin.VERSION, content)
    return summary


def _subwords_for(spools: list[Spool], given: Subwords | None, options: PrepareOptions) -> Subwords:
    if given is None:
        return train_subwords(spools, options)
    return given if options.keep_vocabulary else extend_subwords(given, spools, options)


def _write(
    spools: list[Spool],
    subwords: Subwords,
    options: PrepareOptions,
    folder: Path,
    progress: Progress,
) -> Summary:
    from fairseq_ext.corpus.binarise import Binariser  # late, as it imports fairseq

    binariser = Binariser(subwords, options)
    bar = progress.add_task("Binarising", total=sum(sum(each.sizes.values()) for each in spools))
    summaries, dictionaries = {}, set()
    for spool in spools:
        pair, kept = spool.pair, {}
        for split in (split for split in databin.SPLITS if split in spool.sizes):
            if isinstance(pair, Pair):
                prefixes = [folder / f"{split}.{pair}.{language}" for language in pair]
                dictionaries |= {databin.dictionary_path(folder, language) for language in pair}
            else:
                prefixes = [folder / (pair.code if len(spools) > 1 else "") / split]
                prefixes[0].parent.mkdir(exist_ok=True)
                dictionaries.add(folder / databin.TEXT_DICTIONARY)
            kept[split] = binariser.write(spool, split, prefixes, partial(progress.advance, bar))
        _require_training_text(spool, kept)
        summaries[str(pair)] = PairSummary(
            kept={split: kept.get(split, 0) for split in databin.SPLITS},
            carved=spool.carved,
            dropped=dict(spool.dropped),
            first={split: list(spool.first[split]) for split in kept},
            files=spool.files,
        )
        if isinstance(pair, Pair):
            _keep_raw_text(spool, pair, folder)
    for path in dictionaries:
        binariser.write_dictionary(path)
    dictionary = binariser.dictionary
    return Summary(
        vocabulary=len(dictionary),
        unknown_tokens=dictionary.count[dictionary.unk()],
        pairs=summaries,
        unknown_held_out_tokens=binariser.unknown_held_out,
    )


def _keep_raw_text(spool: Spool, pair: Pair, folder: Path) -> None:
    for split in (split for split in HELD_OUT if split in spool.sizes):
        for side, language in enumerate(pair):
            path = databin.text_path(folder, split, pair, language)
            path.parent.mkdir(exist_ok=True)
            with path.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{row[side]}\n" for row in spool.read(split))


def _require_training_text(spool: Spool, sizes: dict[str, int]) -> None:
    if sizes.get("train") == 0:
        reasons = "; ".join(f"{count} {reason}" for reason, count in spool.dropped.items())
        raise UserError(
            f"no training text is left for {spool.pair}: {reasons or 'all is held out'}"
        )
