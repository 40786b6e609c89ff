"""BLEU, size and speed of one trained model as it is pruned, quantised and thinned."""

import statistics
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer
from sacrebleu import corpus_bleu

import fairseq_ext
from benchmarks import common
from fairseq_ext.analysis.scoring.scores import read_split
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.serving.export import ExportOptions, export
from fairseq_ext.serving.translator import Translator


def main(checkpoint: Path, data: Path, depths: str = "2,3,4,6,8") -> None:
    """Mean test BLEU over the checkpoint's pairs, at beam 5."""
    common.print_machine()
    gated = fairseq_ext.load(checkpoint, "cpu")
    pairs = gated.engine.description.pairs
    texts = {pair: read_split(gated, DataBin(data), "test", pair) for pair in pairs}

    def measure(options: ExportOptions | None) -> list[str]:
        sizes: list[int] = []
        scores, seconds = [], 0.0
        with tempfile.TemporaryDirectory() as scratch:
            for pair, (sources, references) in texts.items():
                model = checkpoint if options is None else Path(scratch)
                if options is not None:
                    export([checkpoint], model, replace(options, pair=pair))
                files = model.rglob("*") if model.is_dir() else [model]
                sizes.append(sum(path.stat().st_size for path in files))
                translator: Translator = fairseq_ext.load(model, "cpu", verbatim=True)
                translator.translate("Warm up.", *pair)
                output: list[str] = []
                lazy = (found[0].text for found in translator.stream(sources, *pair))
                seconds += common.timed(partial(output.extend, lazy))
                scores.append(corpus_bleu(output, [references]).score)
        speed = sum(len(sources) for sources, _ in texts.values()) / seconds
        return [f"{statistics.fmean(scores):.2f}", f"{max(sizes) / 1e6:.1f}", f"{speed:.0f}"]

    forms = {
        "Gated checkpoint, all pairs": None,
        "Pruned, for each pair": ExportOptions(),
        "CTranslate2 int8, for each pair": ExportOptions(format="ctranslate2", quantize="int8"),
    }
    columns = ["BLEU", "MB", "Sentences/s"]
    common.print_markdown(["", *columns], [[name, *measure(how)] for name, how in forms.items()])
    rows = [
        [depth, *measure(ExportOptions(format="ctranslate2", quantize="int8", depth=int(depth)))]
        for depth in depths.split(",")
    ]
    common.print_markdown(["`--depth`, int8", *columns], rows)


if __name__ == "__main__":
    typer.run(main)
