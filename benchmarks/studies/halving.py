"""What the studies of halving a trained model share."""

from pathlib import Path

from benchmarks.studies.stock_model import run_command


def fine_tuning(model: Path, rate: float, updates: int) -> str:
    """The rate rises for a tenth of the run, and then falls to 0."""
    return (
        f"--user-dir fairseq_ext --finetune-from-model {model} "
        f"--lr {rate} --lr-scheduler polynomial_decay --warmup-updates {updates // 10} "
        f"--max-update {updates} --total-num-update {updates} --clip-norm 1 "
        "--dropout 0 --attention-dropout 0 --criterion latent_depth_cross_entropy"
    )


def once(command: str, source: object, out: Path, *flags: object) -> Path:
    """Run one of our commands, unless it has written `out` already."""
    if not out.exists():
        run_command(command, source, *flags, "--out", out)
    return out


def keeping(model: Path, layers: list[int], out: Path) -> Path:
    return once("export", model, out, "--keep-layers", ",".join(map(str, sorted(layers))))


def evenly_spaced(layers: int) -> list[int]:
    return list(range(0, layers, 2))
