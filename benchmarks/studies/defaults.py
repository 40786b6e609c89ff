"""The gates' defaults against the flags that were tuned by hand, and those of version 0.1.0."""

from pathlib import Path

from benchmarks.common import PAIRS, print_markdown
from benchmarks.studies.trials import LOW_RATE, Trial, perform_all, prepare

SETTINGS = {
    "2 of 4, 400 updates": (4, 400, "lr_scheduler.warmup_updates=80"),
    "4 of 8, 400 updates": (8, 400, "lr_scheduler.warmup_updates=80"),
    "3 of 6, 1,000 updates, constant rate": (
        6,
        1000,
        "optimization.lr=[0.003] optimization.clip_norm=0 lr_scheduler._name=fixed "
        "lr_scheduler.warmup_updates=0 ~lr_scheduler.total_num_update",
    ),
    "2 of 4, 4,800 small updates": (4, 4800, "dataset.max_tokens=256 optimization.lr=[0.006]"),
    "4 of 8, 4,800 small updates": (8, 4800, "dataset.max_tokens=256 optimization.lr=[0.006]"),
}


def _gates(init: int, scale: int, soft: int, anneal: int, commit: int) -> str:
    return (
        f"+model.gate_init={init} +model.gate_lr_scale={scale} +model.soft_update={soft} "
        f"+model.anneal_updates={anneal} +model.commit_update={commit}"
    )


def plan(data: Path, out: Path) -> dict[str, dict[str, Trial]]:
    """Return each setting's trials. From 1,000 to 3,000 updates the tuned flags are the default."""
    trials: dict[str, dict[str, Trial]] = {}
    for title, (layers, updates, own) in SETTINGS.items():
        gates = {"default": ""}
        if not 1000 <= updates <= 3000:
            gates["tuned"] = _gates(4, 100, 100, 50, 250)
        if updates <= 3000:
            gates["first"] = _gates(0, 20, updates // 10, updates // 5, updates * 3 // 5)
        shared = (
            f"system=latent_decoder {LOW_RATE} model.decoder_layers={layers} "
            f"optimization.max_update={updates} {own}"
        )
        trials[title] = {
            name: Trial(
                folder=out / f"{name}-{layers}-{updates}", data=data, overrides=f"{shared} {flags}"
            )
            for name, flags in gates.items()
        }
    return trials


def run(raw: Path, out: Path) -> None:
    trials = plan(prepare(raw, PAIRS, out / "data-bin"), out)
    outcomes = perform_all([trial for row in trials.values() for trial in row.values()])
    columns = "default", "tuned", "first"
    print_markdown(
        ["Validation loss", *columns],
        [
            [title, *(outcomes[row[name]].valid_loss if name in row else "" for name in columns)]
            for title, row in trials.items()
        ],
    )
