from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.cli.shared import new_progress, new_table, print_table
from fairseq_ext.corpus.options import PrepareOptions as Defaults
from fairseq_ext.corpus.summary import PairSummary, Summary
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.databin import MANIFEST, SPLITS
from fairseq_ext.formats.extracted import read_extracted
from fairseq_ext.text.characters import list_characters
from fairseq_ext.text.languages import Language, Pair, parse_languages, parse_pairs

_FILES = "a path, a glob or the start of a name. Repeat it to join several."
_SHOWN_CHARACTERS = 100
_SHOWN_FILES = 50


def prepare(
    raw: Annotated[Path, Argument(help="A folder, an archive or a file of text.")],
    out: Annotated[Path, Option(help="The data-bin to write.")],
    lang_pairs: Annotated[str | None, Option(help="For parallel text, as in en-es,en-fr.")] = None,
    langs: Annotated[str | None, Option(help="For monolingual text, as in en,de.")] = None,
    vocab_size: Annotated[int, Option(help="At most so many subwords.")] = Defaults.vocab_size,
    subword_type: Annotated[str, Option(help="bpe or unigram.")] = Defaults.subword_type,
    subword_temperature: Annotated[
        float, Option(help="Languages shape the subwords in proportion to size^(1/T).")
    ] = Defaults.subword_temperature,
    character_coverage: Annotated[
        float, Option(help="Share of the text whose characters get a subword.")
    ] = Defaults.character_coverage,
    subword_model: Annotated[
        Path | None, Option(help="Reuse the vocabulary of a model, run, data-bin or subword file.")
    ] = None,
    max_length: Annotated[
        int, Option(help="Drop training pairs with more subwords on a side.")
    ] = Defaults.max_length,
    max_ratio: Annotated[
        float, Option(help="Drop training pairs where (longer + 5) / (shorter + 5) is above this.")
    ] = Defaults.max_ratio,
    held_out: Annotated[
        int, Option(help="Pairs to carve for a missing valid or test set; at most 5% each.")
    ] = Defaults.held_out,
    encoding: Annotated[str | None, Option(help="Of the files that are not UTF-8.")] = None,
    tokenised: Annotated[
        bool, Option("--tokenised", help="The text is Moses-tokenised; evaluate undoes that.")
    ] = False,
    seed: Annotated[int, Option(help="Chooses the carved sentences.")] = Defaults.seed,
    keep_vocabulary: Annotated[
        bool, Option("--keep-vocabulary", help="Add nothing to --subword-model for a new script.")
    ] = False,
    extend_vocabulary: Annotated[
        bool, Option("--extend-vocabulary", help="Add a new script even to a converted model's.")
    ] = False,
    trim_vocabulary: Annotated[
        bool, Option("--trim-vocabulary", help="Keep of --subword-model what this text needs.")
    ] = False,
    columns: Annotated[
        str | None, Option(help="A table's columns, by heading or number: 2,3 or en=2,es=3.")
    ] = None,
    train: Annotated[list[str] | None, Option(help=f"The training text: {_FILES}")] = None,
    valid: Annotated[list[str] | None, Option(help=f"The validation set: {_FILES}")] = None,
    test: Annotated[list[str] | None, Option(help=f"The test set: {_FILES}")] = None,
) -> None:
    """Turn raw text into a data-bin."""
    described = read_extracted(raw)
    if lang_pairs is None and langs is None and described:
        lang_pairs = ",".join(described["pairs"])
    if (lang_pairs is None) == (langs is None):
        raise UserError("give either --lang-pairs, for parallel text, or --langs, for monolingual")
    wanted: list[Pair] | list[Language]
    if langs is None:
        wanted = parse_pairs(lang_pairs or "")
    else:
        wanted = list(map(Language, parse_languages(langs)))
    options = Defaults(
        vocab_size=vocab_size,
        subword_type=subword_type,
        subword_temperature=subword_temperature,
        character_coverage=character_coverage,
        subword_model=subword_model,
        max_length=max_length,
        max_ratio=max_ratio,
        held_out=held_out,
        encoding=encoding,
        seed=seed,
        tokenised=tokenised or described.get("tokenised", False),
        keep_vocabulary=keep_vocabulary,
        extend_vocabulary=extend_vocabulary,
        trim_vocabulary=trim_vocabulary,
        columns=columns,
        train=tuple(train or ()),
        valid=tuple(valid or ()),
        test=tuple(test or ()),
    )
    refuse("cannot prepare with these flags", options.conflicts())

    from fairseq_ext.corpus.prepare import prepare  # loads torch

    with new_progress() as progress:
        summary = prepare(raw, wanted, out, options, progress)

    table = new_table("language" if langs else "pair", "read", *SPLITS, "dropped")
    for pair, each in summary.pairs.items():
        counts = each.read, *each.kept.values(), sum(each.dropped.values())
        table.add_row(pair, *(f"{count:,}" for count in counts))
    print_table(table)
    for pair, each in summary.pairs.items():
        print(*_pair_notes(pair, each), sep="\n")
    print(*_notes(summary, out), sep="\n")


def _pair_notes(pair: str, summary: PairSummary) -> Iterator[str]:
    for split, row in summary.first.items():
        files = summary.files.get(split)
        yield f"{pair}: {split}{', from ' + ', '.join(files) + ',' if files else ''} starts with"
        for language, text in zip(pair.split("-"), row, strict=True):
            ellipsis = "..." if len(text) > _SHOWN_CHARACTERS else ""
            yield f"  {language}: {text[:_SHOWN_CHARACTERS]}{ellipsis}"
    yield from (f"{pair}: dropped {n:,}: {reason}" for reason, n in summary.dropped.items())
    yield from (f"{pair}: {split} has {n} references" for split, n in summary.references.items())
    if summary.carved:
        yield f"{pair}: carved {' and '.join(summary.carved)} out of train"


def _notes(summary: Summary, out: Path) -> Iterator[str]:
    if summary.corpus:
        yield f"Read as the corpus {summary.corpus}, as fairseq-ext extract reads it."
    if summary.unused:
        more = len(summary.unused) - _SHOWN_FILES
        rest = f", and {more:,} more that {out / MANIFEST} lists" if more > 0 else ""
        yield f"Not used: {', '.join(summary.unused[:_SHOWN_FILES])}{rest}"
    if summary.added_subwords:
        yield (
            f"Extended the vocabulary by {summary.added_subwords:,} subwords, for characters that "
            "--subword-model lacks; the old ones keep their ids. --keep-vocabulary adds none."
        )
    if summary.removed_subwords:
        yield f"Trimmed {summary.removed_subwords:,} symbols that this text does not need."
    if summary.plain_forms:
        listed = list_characters(summary.plain_forms)
        yield f"Written in plain form, as the vocabulary lacks them: {listed}"
    if summary.unknown_characters:
        yield f"Unknown to the vocabulary: {list_characters(summary.unknown_characters)}"
    unknown = {"training": summary.unknown_tokens, "held-out": summary.unknown_held_out_tokens}
    yield from (f"{n:,} {k} tokens are outside the vocabulary" for k, n in unknown.items() if n)
    yield f"Wrote {out}, with a vocabulary of {summary.vocabulary:,}."
