from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.cli.shared import new_progress, new_table, print_table
from fairseq_ext.corpus.options import PrepareOptions as Defaults
from fairseq_ext.errors import UserError
from fairseq_ext.formats.extracted import read_extracted
from fairseq_ext.formats.languages import Language, Pair, parse_languages, parse_pairs


def prepare(
    raw: Annotated[Path, Argument(help="A folder or an archive of text.")],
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
        Path | None, Option(help="Reuse this SentencePiece model, or this data-bin's.")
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
) -> None:
    """Turn raw text into a data-bin."""
    from fairseq_ext.corpus.prepare import prepare
    from fairseq_ext.formats.databin import SPLITS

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
    )
    with new_progress() as progress:
        summary = prepare(raw, wanted, out, options, progress)

    table = new_table("language" if langs else "pair", *SPLITS, "dropped")
    notes = []
    for pair, each in summary.pairs.items():
        table.add_row(pair, *(f"{n:,}" for n in (*each.kept.values(), sum(each.dropped.values()))))
        notes += [f"{pair}: dropped {n:,}: {reason}" for reason, n in each.dropped.items()]
        if each.carved:
            notes.append(f"{pair}: carved {' and '.join(each.carved)} out of train")
    if summary.unknown_tokens:
        notes.append(f"{summary.unknown_tokens:,} training tokens are outside the vocabulary")
    print_table(table)
    print(*notes, f"Wrote {out}, with a vocabulary of {summary.vocabulary:,}.", sep="\n")
