"""One nested run against a static run for each depth, LayerDrop, and two fixed rankings."""

from itertools import pairwise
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

TRAINED, DEPTHS = (1, 2, 4), (1, 2, 3, 4)
STATIC_RATES = {1: HIGH_RATE, 2: HIGH_RATE, 4: LOW_RATE}
SYSTEMS = {
    "nested": f"system=nested {HIGH_RATE}",
    # As many updates as take the time of the three static runs together.
    "nested-longer": f"system=nested {HIGH_RATE} optimization.max_update=1700",
    "lowest": f"system=nested {HIGH_RATE} +model.ranking=lowest",
    "spaced": f"system=nested {HIGH_RATE} +model.ranking=spaced",
    "layerdrop": f"system=layerdrop model.decoder_layerdrop=0.25 {LOW_RATE}",
}


def plan(data: Path, out: Path) -> dict[str, list[Trial]]:
    """Return each system's trials, with one for each seed."""
    trials = [
        Trial(
            folder=out / f"static-{depth}",
            data=data,
            overrides=f"system=static model.decoder_layers={depth} {rate}",
            depths=(depth,),
        )
        for depth, rate in STATIC_RATES.items()
    ] + [
        Trial(folder=out / name, data=data, overrides=overrides, depths=DEPTHS)
        for name, overrides in SYSTEMS.items()
    ]
    return {each.folder.name: [each.with_seed(seed) for seed in SEEDS] for each in trials}


def run(raw: Path, out: Path) -> None:
    trials = plan(prepare(raw, PAIRS, out / "data-bin"), out)
    outcomes = perform_all([trial for seeds in trials.values() for trial in seeds])
    bleu: dict[str, dict[int, list[float]]] = {}
    seconds: dict[str, float] = {}
    for name, seeds in trials.items():
        row = "static" if name.startswith("static") else name
        seconds[row] = seconds.get(row, 0) + fmean(outcomes[each].cpu_seconds for each in seeds)
        for depth in seeds[0].depths:
            bleu.setdefault(row, {})[depth] = [outcomes[each].bleu[str(depth)] for each in seeds]
    print_markdown(
        ["System", "CPU seconds", *(f"Depth {depth}" for depth in DEPTHS)],
        [
            [
                name,
                f"{seconds[name]:.0f}",
                *(with_error(row[d]) if d in row else "" for d in DEPTHS),
            ]
            for name, row in bleu.items()
        ],
    )
    _print_aims({name: {d: fmean(each) for d, each in row.items()} for name, row in bleu.items()})
    for trial in trials["nested"] + trials["nested-longer"]:
        gates = open_model(trial.folder / "checkpoint_last.pt").gates["decoder"]
        rankings = rank_layers(gates.logits()).tolist()
        print(trial.folder.name, dict(zip(gates.names, rankings, strict=True)))


def _print_aims(bleu: dict[str, dict[int, float]]) -> None:
    def lead(ours: str, other: str) -> list[float]:
        return [bleu[ours][depth] - bleu[other][depth] for depth in TRAINED]

    def steps(name: str) -> list[float]:
        return [deeper - shallower for shallower, deeper in pairwise(bleu[name].values())]

    aims = {
        "At equal time, 1 above static": (lead("nested-longer", "static"), 1),
        "At equal updates, within 0.5 of static": (lead("nested", "static"), -0.5),
        "At equal updates, 3 above LayerDrop": (lead("nested", "layerdrop"), 3),
        "No fall as depth rises, at equal updates": (steps("nested"), 0),
        "No fall as depth rises, at equal time": (steps("nested-longer"), 0),
    }
    print_markdown(
        ["Aim", "Differences in BLEU", "Verdict"],
        [
            [
                aim,
                ", ".join(f"{gap:+.2f}" for gap in gaps),
                "met" if min(gaps) >= least else "missed",
            ]
            for aim, (gaps, least) in aims.items()
        ],
    )
