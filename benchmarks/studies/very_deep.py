"""Looks for a setting in which gates make 100 layers train, and static depth does not."""

import math
from pathlib import Path

from benchmarks.common import print_markdown, size_flags
from benchmarks.depth_study import frequency_loss
from benchmarks.studies.forking import Run, linear_decay, train_forked, train_seeds
from benchmarks.studies.halving import once
from benchmarks.studies.trials import prepare, with_error

UPDATES, KEPT = 200, 12
UNGUARDED = "Pre-norm, 0.03, unguarded"
"""Such a run has neither warm-up nor clipping."""
SETTINGS = {
    "Post-norm, 0.002": f"--post-norm {linear_decay(0.002, 40, UPDATES)} --clip-norm 1",
    "Pre-norm, 0.005": f"{linear_decay(0.005, 40, UPDATES)} --clip-norm 1",
    UNGUARDED: linear_decay(0.03, 1, UPDATES),
}
_SHARED = "--arch deep_transformer --criterion latent_depth_cross_entropy --dropout 0"
_MASKED = (
    "--task ext_masked_lm --sample-break-mode none --tokens-per-sample 16 --mask-prob 0.25 "
    "--max-tokens 1024 --max-tokens-valid 8192 --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 "
    f"--encoder-attention-heads 2 --encoder-learned-pos {linear_decay(0.005, 40, 600)} "
    "--clip-norm 1"
)


def systems(stack: str, layers: int) -> dict[str, str]:
    deep = f"--{stack}-layers {layers}"
    gates = f"{deep} --{stack}-latent-layer --target-layers {KEPT}"
    return {
        f"Static, {KEPT}": f"--{stack}-layers {KEPT}",
        f"Static, {layers}": deep,
        f"{KEPT} of {layers}": gates,
        # At this logit, about as many layers are open from the start as will be kept.
        f"{KEPT} of {layers}, `--gate-init -2`": f"{gates} --gate-init -2",
    }


def run(raw: Path, out: Path) -> None:
    data = prepare(raw / "tatoeba", "en-es", out / "data-bin")
    model = (
        f"{data} --task ext_translation {_SHARED} {size_flags(2, KEPT, 32, 64, heads=2)} "
        "--max-tokens 400 --max-tokens-valid 4000"
    )
    decoders = systems("decoder", 100)
    decoders["100, `--soft-select --gate-init -2`"] = (
        "--decoder-layers 100 --decoder-latent-layer --soft-select --gate-init -2"
    )
    commands = {
        (system, setting): f"{model} {flags} {schedule}"
        for setting, schedule in SETTINGS.items()
        for system, flags in decoders.items()
    }
    runs = train_forked(commands, out)
    seeds = train_seeds({system: commands[system, UNGUARDED] for system in decoders}, out)
    rows = [
        [
            system,
            *(_loss(runs[system, each]) for each in SETTINGS),
            with_error([each.loss for each in seeds[system]]),
        ]
        for system in decoders
    ]
    print_markdown(["Decoder layers", *SETTINGS, "The same, three seeds"], rows)
    blind = frequency_loss(data / "train.en-es.es", data / "valid.en-es.es")
    print(f"Word frequencies alone: {blind:.2f}\n", flush=True)
    _masked(once("prepare", raw / "ptb", out / "text-bin", "--langs", "en", "--vocab-size", 1000))


def _masked(text: Path) -> None:
    encoders = systems("encoder", 96)
    commands = {name: f"{text} {_SHARED} {_MASKED} {flags}" for name, flags in encoders.items()}
    rows = [[name, _loss(run)] for name, run in train_forked(commands, text.parent).items()]
    rows.append(["Word frequencies alone", f"{frequency_loss(text / 'train', text / 'valid'):.2f}"])
    print_markdown(["Masked model", "Bits a hidden token"], rows)


def _loss(run: Run) -> str:
    return f"{run.loss:.2f}" if math.isfinite(run.loss) else "diverged"
