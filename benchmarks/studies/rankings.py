"""Nested depths with a learned ranking, against two fixed rankings and LayerDrop."""

from pathlib import Path
from statistics import fmean

from benchmarks.common import PAIRS, print_markdown
from benchmarks.studies.trials import (
    HIGH_RATE,
    LOW_RATE,
    SEEDS,
    Trial,
    perform_all,
    prepare,
    with_error,
)
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.methods.depth.selection import rank_layers

DEPTHS = (1, 2, 3, 4)
SYSTEMS = {
    "learned": f"system=nested {HIGH_RATE}",
    "lowest": f"system=nested {HIGH_RATE} +model.ranking=lowest",
    "spaced": f"system=nested {HIGH_RATE} +model.ranking=spaced",
    "layerdrop": f"system=layerdrop model.decoder_layerdrop=0.25 {LOW_RATE}",
}


def run(raw: Path, out: Path) -> None:
    data = prepare(raw, PAIRS, out / "data-bin")
    trials = {
        name: [
            Trial(folder=out / name, data=data, overrides=overrides, depths=DEPTHS).with_seed(seed)
            for seed in SEEDS
        ]
        for name, overrides in SYSTEMS.items()
    }
    outcomes = perform_all([trial for seeds in trials.values() for trial in seeds])
    print_markdown(
        ["System", "CPU seconds", *(f"Depth {depth}" for depth in DEPTHS)],
        [
            [
                name,
                f"{fmean(outcomes[each].cpu_seconds for each in seeds):.0f}",
                *(with_error([outcomes[each].bleu[str(d)] for each in seeds]) for d in DEPTHS),
            ]
            for name, seeds in trials.items()
        ],
    )
    for trial in trials["learned"]:
        gates = open_model(trial.folder / "checkpoint_last.pt").gates["decoder"]
        rankings = rank_layers(gates.logits()).tolist()
        print(trial.folder.name, dict(zip(gates.names, rankings, strict=True)))
