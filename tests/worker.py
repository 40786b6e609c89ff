"""One of the workers that torchrun starts. It trains each command of a file in turn."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch

from tests.commands import fairseq

# So far apart that a few updates leave each pair its own layer, and flip no gate by rounding.
LOGITS = {"en-es": [3.0, 1, -1, 1], "en-de": [1.0, -1, 1, 3]}
LR_SCALE = 20


def train_watched(*arguments, noisy):
    """Return the run, this worker's last weights, and what its gates drew for each batch."""
    from fairseq_cli import train

    models, draws = [], []
    step, rand_like = train.Trainer.train_step, torch.rand_like

    def step_from_known_logits(trainer, *samples):
        models.append(trainer.get_model())
        if trainer.get_num_updates() == 0:
            weights = trainer.get_model().state_dict()
            for pair, logits in LOGITS.items():
                row = weights[f"decoder.gates.rows.{pair}.scaled_logits"]
                row.copy_(torch.tensor(logits) / LR_SCALE)
        return step(trainer, *samples)

    def draw(like):
        draws.append(rand_like(like) if noisy else torch.full_like(like, 0.5))
        return draws[-1]

    with (
        patch.object(train.Trainer, "train_step", step_from_known_logits),
        patch("torch.rand_like", draw),
    ):
        run = fairseq("train", *arguments, f"--gate-lr-scale {LR_SCALE}")
    return run, models[-1].state_dict(), draws


if __name__ == "__main__":
    from fairseq_ext.criterions import latent_depth

    commands = Path(sys.argv[1])
    for name, flags in json.loads(commands.read_text()).items():
        fused = latent_depth.projected_cross_entropy
        with patch.object(latent_depth, fused.__name__, side_effect=fused) as watched:
            _, weights, draws = train_watched(flags, noisy=not name.endswith("quiet"))
        result = {"weights": weights, "draws": draws, "fused_losses": watched.call_count}
        torch.save(result, commands.with_name(f"{name}.{os.environ['RANK']}.pt"))
        torch.distributed.barrier()
