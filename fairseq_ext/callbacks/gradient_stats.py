"""``--log-gradient-stats``: how the gradient changes from layer to layer, and across each norm."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_ext.callbacks.base import Callback
from fairseq_ext.callbacks.masters import loss_scale
from fairseq_ext.formats.journal import GRADIENT_STATS, Journal
from fairseq_ext.methods.naming import layer_of
from fairseq_ext.methods.norms import Norm


class GradientStats(Callback):
    """All figures are of the loss per token, before clipping.

    A layer's norm is over its parameters. At a normalisation, the gradient arrives at the output
    and leaves at the input; its mean and variance are over a token's features, averaged over the
    tokens of the first worker.
    """

    def __init__(self, model: nn.Module, save_dir: Path, interval: int, board: Any | None) -> None:
        self.model = model
        self.journal = Journal(save_dir / GRADIENT_STATS)
        self.interval = interval
        self.board = board
        self._hooks: list[Any] = []
        self._watching = False
        self._reset()

    def _reset(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._hooks, self._watching = [], False
        self._sums: dict[tuple[str, str], Any] = defaultdict(float)  # [tokens, means, variances]
        self._sample_size, self._loss_scale = 0.0, 1.0

    def on_start(self, update: int, criterion: Any, optimizer: Any) -> None:
        self.journal.forget_after(update)

    def before_batch(self, update: int) -> None:
        if not self._watching and (update == 0 or (update + 1) % self.interval == 0):
            self._watching = True
            self._hooks = [
                module.register_full_backward_hook(partial(self._observe, name))
                for name, module in self.model.named_modules()
                if isinstance(module, Norm | nn.LayerNorm)
            ]

    def _observe(self, name: str, _: nn.Module, at_input: Any, at_output: Any) -> None:
        real = at_output[0].ne(0).any(-1)  # padding gets no gradient
        for side, gradient in (("output", at_output[0]), ("input", at_input[0])):
            if gradient is not None:
                tokens: Tensor = gradient[real].double()
                means = tokens.mean(-1, keepdim=True)
                variances = (tokens - means).square().mean(-1)
                self._sums[name, side] += torch.stack([real.sum(), means.sum(), variances.sum()])

    def after_batch(self, optimizer: Any, sample_size: float) -> None:
        if self._watching:
            self._sample_size += sample_size
            self._loss_scale = loss_scale(optimizer)

    def on_overflow(self) -> None:
        self._reset()

    def on_gradients(self, norm: float, update: int) -> None:
        if self._watching:
            layers, norms = self._layer_norms(norm), self._at_normalisations()
            self._reset()
            self._write({"update": update + 1, "layers": layers, "norms": norms})

    def _layer_norms(self, total: float) -> dict[str, float]:
        """As shares of the `total`, which undoes loss scaling and clipping alike."""
        squares: dict[str, float] = defaultdict(float)
        for name, parameter in self.model.named_parameters():
            gradient = parameter.grad
            squares[layer_of(name)] += (
                0 if gradient is None else gradient.double().square().sum().item()
            )
        whole = sum(squares.values()) or 1
        return {layer: total * (square / whole) ** 0.5 for layer, square in squares.items()}

    def _at_normalisations(self) -> dict[str, dict[str, float]]:
        unit = self._loss_scale * (self._sample_size or 1)
        found: dict[str, dict[str, float]] = defaultdict(dict)
        for (name, side), sums in self._sums.items():
            tokens, means, variances = sums.tolist()
            if tokens:
                found[name][f"{side}_mean"] = means / tokens / unit
                found[name][f"{side}_variance"] = variances / tokens / unit**2
        return found

    def _write(self, record: dict[str, Any]) -> None:
        self.journal.append(**record)
        if self.board is not None:
            for layer, value in record["layers"].items():
                self.board.add_scalar(f"gradient_norm/{layer}", value, record["update"])
            for name, figures in record["norms"].items():
                for figure, value in figures.items():
                    self.board.add_scalar(f"gradient_{figure}/{name}", value, record["update"])
            self.board.flush()
