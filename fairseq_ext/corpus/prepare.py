"""Raw text to a data-bin."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from rich.progress import Progress

from fairseq_ext.corpus.discovery.listing import naming_archives
from fairseq_ext.corpus.holdout import HELD_OUT, hold_out
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.reading import read_raw
from fairseq_ext.corpus.spool import Spool
from fairseq_ext.corpus.summary import PairSummary, Summary
from fairseq_ext.corpus.vocabulary.extension import extend_vocabulary
from fairseq_ext.corpus.vocabulary.given import fit_to, read_given, vocabulary_of
from fairseq_ext.corpus.vocabulary.splitting import RowSplitter
from fairseq_ext.corpus.vocabulary.training import train_subwords
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats import databin
from fairseq_ext.formats.description import Description
from fairseq_ext.formats.folders import replacing, write_manifest
from fairseq_ext.formats.staging import scratch_for
from fairseq_ext.text.languages import Language, Pair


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
    given = fit_to(read_given(options.subword_model), pairs) if options.subword_model else None
    if given is not None and options.trim_vocabulary:
        from fairseq_ext.data.trimming import require_trimmable  # late, as it imports fairseq

        require_trimmable(given)
    with (
        replacing(out, databin.MANIFEST, databin.VERSION, [raw, *options.inputs()]) as folder,
        scratch_for(folder) as scratch,
    ):
        with naming_archives(Path(scratch)):
            tagged = given.framing["tags"] if given and given.framing else {}
            files, spools = read_raw(raw, Path(scratch), pairs, options, progress, tagged)
        options = replace(options, tokenised=options.tokenised or files.known.is_tokenised)
        learning = progress.add_task("Learning subwords", total=None)
        hold_out(spools, options.held_out, options.seed)
        for spool in spools:
            _require_training_text(spool, spool.sizes)
        whole = _vocabulary_for(spools, given, options)
        vocabulary = _trimmed(whole, spools, pairs, options) if options.trim_vocabulary else whole
        progress.update(learning, total=1, completed=1)
        _write_subword_models(vocabulary, folder)
        summary = replace(
            _write(spools, pairs, vocabulary, options, folder, progress),
            unused=files.unused(),
            corpus=files.known.name,
            added_subwords=_size(whole) - _size(given or whole),
            removed_subwords=_size(whole) - _size(vocabulary),
        )
        content = {
            "pairs" if parallel else "languages": list(map(str, pairs)),
            "options": {
                k: str(v) if isinstance(v, Path) else v for k, v in asdict(options).items()
            },
            "summary": asdict(summary),
            **{k: v for k in ("framing", "moses") if (v := getattr(vocabulary, k)) is not None},
        }
        write_manifest(folder / databin.MANIFEST, databin.VERSION, content)
    return summary


def _vocabulary_for(
    spools: list[Spool], given: Description | None, options: PrepareOptions
) -> Description:
    if given is None:
        return vocabulary_of(train_subwords(spools, options).model)
    grows = options.extend_vocabulary or (given.framing is None and not options.keep_vocabulary)
    return extend_vocabulary(given, spools, options) if grows else given


def _trimmed(
    whole: Description,
    spools: list[Spool],
    wanted: list[Pair] | list[Language],
    options: PrepareOptions,
) -> Description:
    from fairseq_ext.data.trimming import keep_words

    if untrained := [spool.pair for spool in spools if "train" not in spool.sizes]:
        raise UserError(f"--trim-vocabulary needs training text, and {untrained[0]} has none")
    used = RowSplitter(whole, options.tokenised).training_tokens(spools)
    known = used[0] & set(whole.source_words), used[1] & set(whole.target_words)
    pairs = [Pair(each[0], each[-1]) for each in wanted]
    return keep_words(replace(whole, pairs=[]), known, pairs)


def _size(vocabulary: Description) -> int:
    return max(len(vocabulary.source_words), len(vocabulary.target_words))


def _write_subword_models(vocabulary: Description, folder: Path) -> None:
    if (model := vocabulary.subword_model) is not None:
        (folder / databin.subword_file_name(model)).write_bytes(model)
    if vocabulary.target_subword_model is not None:
        (folder / databin.TARGET_SUBWORD_MODEL).write_bytes(vocabulary.target_subword_model)
    if vocabulary.bpe_codes is not None:
        (folder / databin.BPE_CODES).write_text(vocabulary.bpe_codes, encoding="utf-8")


def _write(
    spools: list[Spool],
    wanted: list[Pair] | list[Language],
    vocabulary: Description,
    options: PrepareOptions,
    folder: Path,
    progress: Progress,
) -> Summary:
    from fairseq_ext.corpus.vocabulary.binarise import Binariser  # late, as it imports fairseq

    spooled = {spool.pair for spool in spools}
    binariser = Binariser(vocabulary, options, [each for each in wanted if each not in spooled])
    bar = progress.add_task("Binarising", total=sum(sum(each.sizes.values()) for each in spools))
    summaries, dictionaries = {}, dict[Path, int]()
    for spool in spools:
        pair, kept = spool.pair, {}
        for split in (split for split in databin.SPLITS if split in spool.sizes):
            if isinstance(pair, Pair):
                prefixes = [folder / f"{split}.{pair}.{language}" for language in pair]
                dictionaries |= {databin.dictionary_path(folder, pair[s]): s for s in (0, 1)}
            else:
                prefixes = [folder / (pair.code if len(spools) > 1 else "") / split]
                prefixes[0].parent.mkdir(exist_ok=True)
                dictionaries[folder / databin.TEXT_DICTIONARY] = 0
            kept[split] = binariser.write(spool, split, prefixes, partial(progress.advance, bar))
        _require_training_text(spool, kept)
        summaries[str(pair)] = PairSummary(
            kept={split: kept.get(split, 0) for split in databin.SPLITS},
            carved=spool.carved,
            dropped=dict(spool.dropped),
            first={split: list(spool.first[split]) for split in kept},
            files=spool.files,
            read=spool.read_count,
            references={
                split: 1 + count
                for split in spool.further
                if (count := max(len(spool.further_references(split, side)) for side in (0, 1)))
            },
        )
        if isinstance(pair, Pair):
            _keep_raw_text(spool, pair, folder)
    for path, side in dictionaries.items():
        binariser.write_dictionary(path, side)
    return Summary(
        vocabulary=_size(vocabulary),
        unknown_tokens=binariser.unknown_in_training,
        pairs=summaries,
        unknown_held_out_tokens=binariser.unknown_held_out,
        unknown_characters=dict(binariser.unknown_characters.most_common()),
        plain_forms=binariser.plain_forms,
    )


def _keep_raw_text(spool: Spool, pair: Pair, folder: Path) -> None:
    for split in (split for split in HELD_OUT if split in spool.sizes):
        for side, language in enumerate(pair):
            path = databin.text_path(folder, split, pair, language)
            _write_lines(path, (row[side] for row in spool.read(split)))
            for number, lines in enumerate(spool.further_references(split, side), 2):
                path = databin.further_reference_path(folder, split, pair, language, number)
                _write_lines(path, lines)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def _require_training_text(spool: Spool, sizes: dict[str, int]) -> None:
    if sizes.get("train") == 0:
        reasons = "; ".join(f"{count} {reason}" for reason, count in spool.dropped.items())
        raise UserError(
            f"no training text is left for {spool.pair}: {reasons or 'all is held out'}"
        )
