"""``--log-gradient-stats``: how the gradient changes from layer to layer, and across each norm."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.callbacks.meters import as_numbers
from fairseq_ext.callbacks.optimizers import loss_scale
from fairseq_ext.formats.journal import GRADIENT_STATS, Journal
from fairseq_ext.methods.naming import layer_of
from fairseq_ext.methods.norms import Norm
from fairseq_ext.methods.residuals import Shift
from fairseq_ext.models.flags import option

Gradients = tuple[Tensor, ...] | Tensor


@dataclass
class GradientFlags(FairseqDataclass):
    log_gradient_stats: bool = option(
        False, "record each layer's gradient at the first update and at every --log-interval"
    )


@register_callback("gradients")
class GradientStats(Callback):
    """All figures are of the loss per token, before clipping.

    A layer's norm is over its parameters. At a normalisation, the gradient arrives at the output
    and leaves at the input; its mean and variance are over a token's features, averaged over the
    tokens of the first worker.
    """

    flags: GradientFlags = GradientFlags()
    order = 10  # before the guard, so that the update at which a run diverges is on record
    first_worker_only = True

    def on_model(self, model: nn.Module) -> None:
        self.model = model
        self._hooks: list[RemovableHandle] = []
        self._reset()

    def _reset(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._hooks, self._watching = [], False
        self._sums: dict[tuple[str, str], Tensor] = {}  # of tokens, means and variances
        self._sample_size = 0.0
        self._loss_scale: Tensor | float = 1.0

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        self.board = self.training.board("gradients")
        self.journal = Journal(self.training.settings.save_dir / GRADIENT_STATS)
        self.journal.forget_after(update)

    def before_batch(self, update: int) -> None:
        is_due = update == 0 or (update + 1) % self.training.settings.log_interval == 0
        if is_due and not self._watching:
            self._watching = True
            self._hooks = [
                module.register_full_backward_hook(partial(self._observe, name))
                for name, module in self.model.named_modules()
                if _is_norm(name, module)
            ]

    def _observe(self, name: str, _: nn.Module, at_input: Gradients, at_output: Gradients) -> None:
        real = at_output[0].ne(0).any(-1)  # padding gets no gradient
        for side, gradient in (("output", at_output[0]), ("input", at_input[0])):
            if gradient is not None:
                tokens: Tensor = gradient.double().where(real[..., None], 0)
                means = tokens.mean(-1, keepdim=True)
                variances = (tokens - means).square().mean(-1)
                sums = torch.stack([real.sum(), means.sum(), variances.sum()])
                self._sums[name, side] = self._sums.get((name, side), 0) + sums

    def after_batch(self, optimizer: FairseqOptimizer, sample_size: float) -> None:
        if self._watching:
            self._sample_size += sample_size
            self._loss_scale = loss_scale(optimizer)

    def on_overflow(self) -> None:
        self._reset()

    def on_out_of_memory(self) -> None:
        self._reset()

    def on_gradients(self, norm: float, update: int) -> None:
        if self._watching:
            layers, norms = self._layer_norms(norm), self._at_normalisations()
            self._reset()
            self._write(update + 1, layers, norms)

    def _layer_norms(self, total: float) -> dict[str, float]:
        """Share the `total` among the layers, which undoes loss scaling and clipping alike."""
        named = dict(self.model.named_parameters())
        gradients = {name: each.grad for name, each in named.items() if each.grad is not None}
        sums = as_numbers({name: each.double().square().sum() for name, each in gradients.items()})
        squares: dict[str, float] = defaultdict(float)
        for name in named:
            squares[layer_of(name)] += float(sums.get(name, 0))
        whole = sum(squares.values()) or 1
        return {layer: total * (square / whole) ** 0.5 for layer, square in squares.items()}

    def _at_normalisations(self) -> dict[str, dict[str, float]]:
        unit = float(self._loss_scale) * (self._sample_size or 1)
        found: dict[str, dict[str, float]] = defaultdict(dict)
        read = torch.stack(list(self._sums.values())).tolist() if self._sums else []
        for (name, side), (tokens, means, variances) in zip(self._sums, read, strict=True):
            if tokens:
                found[name][f"{side}_mean"] = means / tokens / unit
                found[name][f"{side}_variance"] = variances / tokens / unit**2
        return found

    def _write(
        self, update: int, layers: dict[str, float], norms: dict[str, dict[str, float]]
    ) -> None:
        self.journal.append(update, layers=layers, norms=norms)
        if self.board is not None:
            for layer, value in layers.items():
                self.board.add_scalar(f"gradient_norm/{layer}", value, update)
            for name, figures in norms.items():
                for figure, value in figures.items():
                    self.board.add_scalar(f"gradient_{figure}/{name}", value, update)
            self.board.flush()


def _is_norm(name: str, module: nn.Module) -> bool:
    """A norm that a user registered may be of any class, so its place tells it too."""
    in_place_of_one = name.endswith("layer_norm") and not isinstance(module, Shift)
    return in_place_of_one or isinstance(module, Norm | nn.LayerNorm)
