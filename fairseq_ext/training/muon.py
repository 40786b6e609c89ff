"""``--optimizer muon``: Muon for the matrices of the layers, and Adam for all else."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.optim import register_optimizer
from fairseq.optim.adam import Adam, FairseqAdam, FairseqAdamConfig
from omegaconf import II, DictConfig
from torch import Tensor, nn

from fairseq_ext.errors import UserError
from fairseq_ext.methods.muon import muon_step
from fairseq_ext.training.fused_adam import adam_step

logger = logging.getLogger(__name__)

NAME = "muon"


@dataclass
class MuonConfig(FairseqAdamConfig):
    muon_momentum: float = field(default=0.95, metadata={"help": "the momentum of the matrices"})
    bf16: bool = II("common.bf16")


def prepare_for_muon(cfg: DictConfig, model: nn.Module) -> None:
    """Mark the matrices, as an optimiser gets no names. fairseq copies the mark to fp32 masters."""
    if cfg.common.memory_efficient_fp16 or cfg.common.memory_efficient_bf16:
        raise UserError(
            "--optimizer muon needs fp32 copies of the weights: use --fp16 or --bf16, "
            "or --optimizer adam"
        )
    cfg.common.fp16_no_flatten_grads = True
    matrices = [
        module.weight
        for name, module in model.named_modules()
        if "layers" in name.split(".")
        and isinstance(module, nn.Linear)
        and isinstance(module.weight, nn.Parameter)
    ]
    if not matrices:
        logger.warning(
            "Muon is for the matrices of a Transformer's layers, and this model stores none, "
            "so Adam steps all its weights"
        )
    for each in matrices:
        vars(each)["param_group"] = NAME


def _is_marked(parameter: Any) -> bool:
    return getattr(parameter, "param_group", None) == NAME


class _MuonBesideAdam(Adam):
    supports_flat_params = False
    direction_dtype: torch.dtype | None = None

    def step(self, closure: Callable[[], Tensor] | None = None) -> None:
        for group in self.param_groups:
            adam_step(self, group, [each for each in group["params"] if not _is_marked(each)])
            matrices = [
                each for each in filter(_is_marked, group["params"]) if each.grad is not None
            ]
            for each in matrices:
                if not self.state[each]:
                    self.state[each]["momentum_buffer"] = torch.zeros_like(each)
            muon_step(
                matrices,
                [each.grad for each in matrices],
                [self.state[each]["momentum_buffer"] for each in matrices],
                group["lr"],
                group["momentum"],
                group["weight_decay"],
                self.direction_dtype,
            )


@register_optimizer(NAME, dataclass=MuonConfig)
class FairseqMuon(FairseqAdam):
    def __init__(self, cfg: MuonConfig, params: Iterable[Tensor]) -> None:
        if not 0 <= cfg.muon_momentum < 1:
            raise UserError("--muon-momentum must be at least 0, and below 1")
        self.cfg = cfg
        self._optimizer = _MuonBesideAdam(params, **super().optimizer_config)
        self._optimizer.param_groups[0]["momentum"] = cfg.muon_momentum
        self._optimizer.direction_dtype = torch.bfloat16 if cfg.bf16 else None

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return super().optimizer_config | {"momentum": self.cfg.muon_momentum}
