"""Where the gates' logits come from: a table with a learned number for each row and layer."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_ext.methods.rates import with_unscaled_gradient


class GateRow(nn.Module):
    """One row is a module, so that a checkpoint stores its logits and its mask under its name."""

    mask: Tensor

    def __init__(self, layers: int, start: float | None) -> None:
        """Without a `start` it has only a mask, and its logits come from elsewhere."""
        super().__init__()
        if start is not None:
            self.scaled_logits = nn.Parameter(torch.full((layers,), start))
        # A float, because checkpoint averaging floor-divides integers.
        self.register_buffer("mask", torch.zeros(layers))


class ScoreTable(nn.ModuleDict):
    """Its parameters are the logits over `lr_scale`.

    Adam moves a parameter by about its rate an update, which is too little for a logit, and
    fairseq gives all parameters one rate.
    """

    def __init__(self, names: Iterable[str], layers: int, start: float, lr_scale: float) -> None:
        super().__init__({name: GateRow(layers, start / lr_scale) for name in names})
        self.lr_scale = lr_scale

    def row(self, name: str) -> GateRow:
        row = self[name]
        assert isinstance(row, GateRow)
        return row

    def forward(self) -> Tensor:
        """Return the logits, of shape [rows, layers], in fp32."""
        return self.stacked(self)

    def knows(self, name: str) -> bool:
        """Tell whether it can give a mask to the row of this name, trained or not."""
        return name in self

    def mask_of_unseen(self, name: str, masks: np.ndarray) -> np.ndarray:
        """Return the mask [layers] of a row that it `knows`, but which was never trained."""
        raise KeyError(name)

    def stacked(self, names: Iterable[str]) -> Tensor:
        """Return the logits that are stored under these `names`, as [names, layers], in fp32."""
        stored = (self.row(name).scaled_logits for name in names)
        rows = [with_unscaled_gradient(each, self.lr_scale) for each in stored]
        return torch.stack(rows).float() * self.lr_scale
