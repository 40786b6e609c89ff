"""Repairs for what newer releases of torch and numpy removed or changed."""

from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING

from fairseq_ext_repairs.hooks import Run

if TYPE_CHECKING:
    from fairseq.optim.amp_optimizer import AMPOptimizer


def jit_script(run: Run) -> None:
    """fairseq decorates a few plain functions with ``torch.jit.script``, gone in torch 2.16."""
    import torch

    if hasattr(torch.jit, "script"):
        run()
        return
    vars(torch.jit)["script"] = lambda function: function
    try:
        run()
    finally:
        del vars(torch.jit)["script"]


def numpy_int(run: Run) -> None:
    """``data_utils.compute_mask_indices`` uses ``np.int``, gone in numpy 1.24."""
    _extend_numpy(run(), int=int)


def numpy_compat(run: Run) -> None:
    """Two datasets use ``np.compat.long``, which current numpy lacks."""
    _extend_numpy(run(), compat=SimpleNamespace(long=int))


def _extend_numpy(user: ModuleType, **names: object) -> None:
    """For this one module: the real numpy stays as it is."""
    extended = ModuleType("numpy")
    vars(extended).update(vars(user.np), **names)
    vars(user)["np"] = extended


def amp_unscaling_once(run: Run) -> None:
    """``--amp`` unscales in the name of torch's optimiser and steps in that of fairseq's wrapper.

    The scaler takes them for two optimisers, and so divides by the loss scale a second time.
    """

    def step(amp: "AMPOptimizer") -> None:
        amp.scaler.step(amp.optimizer)
        amp.scaler.update()

    run().AMPOptimizer.step = step


def encoder_fast_path(run: Run) -> None:
    """A loaded post-norm encoder layer calls a private kernel of torch, whose arguments changed."""
    layer = run().TransformerEncoderLayerBase
    layer.can_use_fastpath = property(lambda self: False, lambda self, value: None)
