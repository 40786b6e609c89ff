from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.cli import shared
from fairseq_ext.formats.languages import parse_pairs


def evaluate(
    model: shared.Model,
    data: Annotated[Path, Option(help="The data-bin.")],
    split: Annotated[str, Option(help="test or valid.")] = "test",
    lang_pairs: Annotated[str | None, Option(help="Default: all of the model's.")] = None,
    beam: shared.Beam = 5,
    length_penalty: shared.LengthPenalty = 1.0,
    batch_size: shared.BatchSize = 64,
    device: shared.Device = None,
    save: Annotated[Path | None, Option(help="A folder for the translations.")] = None,
    as_json: shared.AsJson = False,
) -> None:
    """Score each pair with sacreBLEU and chrF, on detokenised text."""
    from fairseq_ext.analysis.scores import evaluate
    from fairseq_ext.formats.databin import DataBin
    from fairseq_ext.serving.loading import load_translator

    data_bin = DataBin(data)
    if save is not None:
        save.mkdir(parents=True, exist_ok=True)
    result = evaluate(
        load_translator(model, device, data),
        data_bin,
        split,
        parse_pairs(lang_pairs) if lang_pairs else None,
        beam=beam,
        length_penalty=length_penalty,
        batch_size=batch_size,
    )
    table = shared.new_table("pair", "BLEU", "chrF", "sentences")
    for pair, each in result.pairs.items():
        table.add_row(pair, f"{each.bleu:.2f}", f"{each.chrf:.2f}", f"{len(each.hypotheses):,}")
        if save is not None:
            text = "".join(f"{line}\n" for line in each.hypotheses)
            (save / f"{split}.{pair}.txt").write_text(text, encoding="utf-8")
    if as_json:
        shared.print_json(result.to_json())
        return
    table.add_row("mean", f"{result.mean('bleu'):.2f}", f"{result.mean('chrf'):.2f}")
    shared.print_table(table)
    print(f"\nBLEU {result.signatures['bleu']}\nchrF {result.signatures['chrf']}")
