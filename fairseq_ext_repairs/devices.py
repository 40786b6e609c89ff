"""Repairs where fairseq takes a GPU or a TPU for granted."""

import functools
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fairseq_ext_repairs.hooks import Run

if TYPE_CHECKING:
    from fairseq.trainer import Trainer
    from omegaconf import DictConfig
    from torch import Tensor, nn


def bf16_without_tpu(run: Run) -> None:
    """``--bf16`` turns on ``--tpu``, which cannot work without torch_xla."""
    options = run()
    parse = options.parse_args_and_arch

    @functools.wraps(parse)
    def parse_without_tpu(*args: object, **kwargs: object) -> object:
        parsed = parse(*args, **kwargs)
        flags = parsed[0] if isinstance(parsed, tuple) else parsed
        if getattr(flags, "bf16", False) and find_spec("torch_xla") is None:
            flags.tpu = False
        return parsed

    vars(options)["parse_args_and_arch"] = parse_without_tpu


def fp16_masters_on_cpu(run: Run) -> None:
    """``--fp16`` files its flat fp32 copy of the weights under the current CUDA device."""
    optimizer = run().FP16Optimizer
    build = optimizer.build_optimizer.__func__

    def build_unflattened_on_cpu(
        cls: type, cfg: "DictConfig", params: list["Tensor"], **kwargs: object
    ) -> object:
        if params[0].device.type == "cpu":
            cfg.common.fp16_no_flatten_grads = True
        return build(cls, cfg, params, **kwargs)

    optimizer.build_optimizer = classmethod(build_unflattened_on_cpu)


def fp16_overflow_on_cpu(run: Run) -> None:
    """After an overflow the trainer calls ``.cuda()`` on a zero, on whatever device it trains."""
    trainer = run().Trainer
    train_step = trainer.train_step

    @functools.wraps(train_step)
    def step_on_cpu(self: "Trainer", *args: object, **kwargs: object) -> object:
        if self.cuda or not self.cfg.common.fp16:
            return train_step(self, *args, **kwargs)
        from unittest.mock import patch

        with patch("torch.Tensor.cuda", lambda tensor: tensor):
            return train_step(self, *args, **kwargs)

    trainer.train_step = step_on_cpu


def ddp_on_cpu(run: Run) -> None:
    """``pytorch_ddp``, the default back end, is given device ids even on the CPU."""
    wrappers = run()
    data_parallel = wrappers.DistributedDataParallel

    def wrap(module: "nn.Module", **options: object) -> object:
        if next(module.parameters()).device.type == "cpu":
            options.update(device_ids=None, output_device=None)
        return data_parallel(module=module, **options)

    vars(wrappers)["DistributedDataParallel"] = wrap
