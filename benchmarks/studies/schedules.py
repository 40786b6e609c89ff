"""Muon's schedule against Adam's, for Transformer-Tiny and for the recipe's own model."""

from pathlib import Path

from benchmarks.common import print_markdown
from benchmarks.studies.intervals import paired_interval
from benchmarks.studies.recipe_runs import METRIC, Run, finish_all

_UNTIED = "size=tiny model.share_all_embeddings=false"
_ADAM = (
    "schedule=published optimization.lr=[0.0015] optimization.max_update=12000 "
    "optimization.update_freq=[1] optimization.clip_norm=0 optimizer.weight_decay=0.0001 "
    "checkpoint.patience=-1 checkpoint.save_interval_updates=200"
)


def plan(out: Path) -> list[tuple[Run, Run]]:
    """Return each run with its baseline."""
    return [
        (
            Run(out / "tiny", "size=tiny"),
            Run(out / "tiny-published", "size=tiny schedule=published --lca"),
        ),
        (
            Run(out / "default", "task.eval_bleu=false", "de-en"),
            Run(out / "default-adam", f"task.eval_bleu=false {_ADAM}", "de-en"),
        ),
        (Run(out / "frozen", f"{_UNTIED} --freeze-embeddings"), Run(out / "untied", _UNTIED)),
    ]


def run(raw: Path, out: Path) -> None:
    contests = plan(out)
    finish_all([each for both in contests for each in both], raw)
    print_scores(contests)


def print_scores(contests: list[tuple[Run, Run]]) -> None:
    rows = []
    for ours, baseline in contests:
        lead = paired_interval([ours.scores()], [baseline.scores()], METRIC)
        for each, difference in ((baseline, ""), (ours, lead)):
            losses = each.validation_losses()
            figures = f"{min(losses.values()):.3f}", f"{each.scores().mean(METRIC):.2f}"
            rows.append([each.folder.name, f"{max(losses):,}", *figures, difference])
    print_markdown(["Run", "Updates", "Best validation loss", "Test BLEU", "Difference"], rows)
