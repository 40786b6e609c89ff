"""Stops a run that has diverged, before it can overwrite a good checkpoint."""

import math
from collections.abc import Mapping

import torch
from torch import nn

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.errors import UserError


@register_callback("divergence")
class DivergenceGuard(Callback):
    order = 20
    update = 0

    def is_on(self) -> bool:
        return True

    def on_model(self, model: nn.Module) -> None:
        self.model = model

    def before_batch(self, update: int) -> None:
        self.update = update + 1

    def on_gradients(self, norm: float, update: int) -> None:
        if not math.isfinite(norm):
            self._stop("the loss or its gradient")

    def after_validation(self, stats: Mapping[str, float]) -> None:
        if math.isnan(stats.get("loss", 0)):
            self._stop("the validation loss")

    def before_save(self) -> None:
        named = dict(self.model.named_parameters())
        are_finite = torch.stack([each.isfinite().all() for each in named.values()]).tolist()
        for name, is_finite in zip(named, are_finite, strict=True):
            if not is_finite:
                self._stop(name)

    def _stop(self, what: str) -> None:
        folder = self.training.settings.save_dir
        saved = sorted(folder.glob("checkpoint*.pt"), key=lambda path: path.stat().st_mtime)
        kept = f"{saved[-1]} is intact" if saved else "No checkpoint had been saved yet"
        raise UserError(
            f"training diverged at update {self.update}: {what} is NaN or infinite. {kept}. "
            "The usual remedies: a lower --lr, more --warmup-updates, --clip-norm 1, pre-norm or "
            "--residual deepnorm for a deep model, and --bf16 or fp32 in place of --fp16. "
            "To go on from the checkpoint with other flags, add --accept-changes. "
            "--log-gradient-stats shows where the gradients grow"
        )
