from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import parse_pairs
from fairseq_ext.formats.scores import METRICS


def evaluate(
    model: shared.Model,
    data: Annotated[Path, Option(help="The data-bin.")],
    split: Annotated[str, Option(help="test or valid.")] = "test",
    lang_pairs: Annotated[str | None, Option(help="Default: all of the model's.")] = None,
    beam: shared.Beam = 5,
    length_penalty: shared.LengthPenalty = 1.0,
    batch_size: shared.BatchSize = 64,
    device: shared.Device = None,
    tokenised: Annotated[
        bool, Option("--tokenised", "--tokenized", help="Also the papers' BLEU, on Moses tokens.")
    ] = False,
    lowercase: Annotated[bool, Option("--lowercase", help="Lower-case those tokens.")] = False,
    save: Annotated[Path | None, Option(help="A folder for the texts and the scores.")] = None,
    as_json: shared.AsJson = False,
) -> None:
    """Score each pair with sacreBLEU and chrF, on detokenised text."""
    from fairseq_ext.analysis.scores import evaluate
    from fairseq_ext.formats.databin import DataBin
    from fairseq_ext.serving.loading import load_translator

    if lowercase and not tokenised:
        raise UserError("--lowercase belongs to the papers' protocol, so it needs --tokenised")
    data_bin = DataBin(data)
    if save is not None:
        save.mkdir(parents=True, exist_ok=True)  # fails before the work, not after it
    result = evaluate(
        load_translator(model, device, data),
        data_bin,
        split,
        parse_pairs(lang_pairs) if lang_pairs else None,
        tokenised=tokenised,
        lowercase=lowercase,
        beam=beam,
        length_penalty=length_penalty,
        batch_size=batch_size,
    )
    if save is not None:
        result.save(save)
    if as_json:
        shared.print_json(result.to_json())
        return
    table = shared.new_table("pair", *map(METRICS.__getitem__, result.signatures), "sentences")
    for pair, each in result.pairs.items():
        scores = (f"{score:.2f}" for score in each.scores.values())
        table.add_row(pair, *scores, f"{len(each.texts['hypotheses']):,}")
    table.add_row("mean", *(f"{result.mean(metric):.2f}" for metric in result.signatures))
    shared.print_table(table)
    print("", *(f"{METRICS[name]} {text}" for name, text in result.signatures.items()), sep="\n")
    if data_bin.is_tokenised:
        print("The corpus came tokenised, so BLEU and chrF are against detokenised references.")
    if tokenised:
        print("Tokenised BLEU is the papers' protocol, and is not comparable with sacreBLEU.")
