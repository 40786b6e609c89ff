"""Repairs where fairseq takes a GPU or a TPU for granted."""

import functools
import os
from argparse import SUPPRESS
from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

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


def clipping_on_cpu(run: Run) -> None:
    """Under ``--cpu``, the gradients' norm is taken on a GPU if there is one, and mixes devices.

    fairseq's other way to the norm, meant for apex, keeps to the device of the gradients.
    """
    utils = run()
    clip, has_apex = utils.clip_grad_norm_, utils.multi_tensor_l2norm_available

    @functools.wraps(clip)
    def clip_where_they_are(params: "Tensor | Iterable[Tensor]", *args: Any, **kwargs: Any) -> Any:
        listed: list[Any] = [params] if isinstance(params, utils.torch.Tensor) else list(params)
        on_cpu = all(each is None or each.is_cpu for each in listed)
        vars(utils)["multi_tensor_l2norm_available"] = has_apex or on_cpu
        return clip(listed, *args, **kwargs)

    vars(utils)["clip_grad_norm_"] = clip_where_they_are


def one_worker_on_cpu(run: Run) -> None:
    """Under ``--cpu`` too, a worker starts for each GPU, though NCCL cannot join CPU workers."""
    distributed = run()
    call_main = distributed.call_main

    @functools.wraps(call_main)
    def call_alone_on_cpu(cfg: "DictConfig", *args: object, **kwargs: object) -> object:
        workers = cfg.distributed_training
        is_default = (
            workers.distributed_backend == "nccl"
            and workers.distributed_world_size == distributed.torch.cuda.device_count()
            and workers.distributed_init_method is None
            and "WORLD_SIZE" not in os.environ
        )
        if cfg.common.cpu and is_default:
            workers.distributed_world_size = 1
        return call_main(cfg, *args, **kwargs)

    vars(distributed)["call_main"] = call_alone_on_cpu


def local_rank(run: Run) -> None:
    """``torch.distributed.launch`` passes ``--local-rank``, which fairseq spells with ``_``."""
    options = run()
    add_flags = options.add_distributed_training_args

    @functools.wraps(add_flags)
    def add_flags_and_spelling(*args: object, **kwargs: object) -> object:
        group = add_flags(*args, **kwargs)
        group.add_argument(
            "--local-rank", dest="device_id", type=int, default=SUPPRESS, help=SUPPRESS
        )
        return group

    vars(options)["add_distributed_training_args"] = add_flags_and_spelling
