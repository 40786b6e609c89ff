"""One of the workers that torchrun starts. It trains each command of a file in turn."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch

from tests.commands import fairseq


def train_without_noise(*arguments):
    """Returns the run, and the weights that this worker ends with."""
    from fairseq_cli import train

    trainers, step = [], train.Trainer.train_step

    def remembering(trainer, *samples):
        trainers.append(trainer)
        return step(trainer, *samples)

    with (
        patch.object(train.Trainer, "train_step", remembering),
        patch("torch.rand_like", lambda like: torch.full_like(like, 0.5)),
    ):
        run = fairseq("train", *arguments)
    return run, trainers[-1].get_model().state_dict()


if __name__ == "__main__":
    commands = Path(sys.argv[1])
    for name, flags in json.loads(commands.read_text()).items():
        _, weights = train_without_noise(flags)
        torch.save(weights, commands.with_name(f"{name}.{os.environ['RANK']}.pt"))
        torch.distributed.barrier()
