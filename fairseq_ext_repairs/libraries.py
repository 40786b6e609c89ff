"""Repairs for what newer releases of torch and numpy removed or changed."""

from types import ModuleType

from fairseq_ext_repairs.hooks import Run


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
    import numpy

    data_utils = run()
    numpy_with_int = ModuleType("numpy")
    vars(numpy_with_int).update(vars(numpy), int=int)
    vars(data_utils)["np"] = numpy_with_int


def encoder_fast_path(run: Run) -> None:
    """A loaded post-norm encoder layer calls a private kernel of torch, whose arguments changed."""
    layer = run().TransformerEncoderLayerBase
    layer.can_use_fastpath = property(lambda self: False, lambda self, value: None)
