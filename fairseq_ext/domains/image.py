"""LeNet on CIFAR-10's binary files."""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fairseq_ext.domains.base import Domain, hold_out
from fairseq_ext.errors import UserError

_SIDE, _MARGIN = 32, 4
_RECORD = 1 + 3 * _SIDE**2  # a label, then the red, green and blue planes


class Images(Domain, key="image"):
    outputs = 10
    batch_size = 128

    @staticmethod
    def network(outputs: int) -> nn.Module:
        def convolution(channels: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(channels, 16, 5, padding=1), nn.ReLU(), nn.MaxPool2d(2))

        layers = OrderedDict(
            conv1=convolution(3),
            conv2=convolution(16),
            dense1=nn.Sequential(nn.Flatten(), nn.Linear(576, 128), nn.ReLU()),
            dense2=nn.Sequential(nn.Linear(128, 96), nn.ReLU()),
            output=nn.Linear(96, outputs),
        )
        return nn.Sequential(layers)

    def examples(self, split: str) -> tuple[Tensor, Tensor]:
        pattern = "test_batch.bin" if split == "test" else "data_batch_*.bin"
        files = []
        for path in sorted(self.path.rglob(pattern)):
            content = np.fromfile(path, np.uint8)
            if (
                not len(content)
                or len(content) % _RECORD
                or content[::_RECORD].max() >= self.outputs
            ):
                raise UserError(f"{path} is cut off, or is not in CIFAR-10's binary layout")
            files.append(content.reshape(-1, _RECORD))
        if not files:
            raise UserError(f"{self.path} has no {pattern}; unpack cifar-10-binary.tar.gz there")
        records = torch.from_numpy(np.concatenate(files))
        if split != "test":
            records = records[hold_out(split, len(records))]
        return records[:, 1:].view(-1, 3, _SIDE, _SIDE), records[:, 0].long()

    def prepare(self, inputs: Tensor, rng: np.random.Generator | None) -> Tensor:
        """In training, pad the images, crop them at random, and flip half of them."""
        images = inputs / 64 - 2
        if rng is None:
            return images
        corners = rng.integers(2 * _MARGIN + 1, size=(len(images), 2))
        crops = torch.stack(
            [
                image[:, top : top + _SIDE, left : left + _SIDE]
                for image, (top, left) in zip(pad(images, [_MARGIN] * 4), corners, strict=True)
            ]
        )
        flipped = torch.from_numpy(rng.random((len(images), 1, 1, 1)) < 0.5)
        return torch.where(flipped, crops.flip(-1), crops)
