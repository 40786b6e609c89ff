"""Sees through what fairseq puts around a model, or a criterion, when there are several workers."""

from fairseq.distributed import DistributedTimeoutWrapper, ModuleProxyWrapper
from torch import nn


def unwrapped(module: nn.Module) -> nn.Module:
    """Return the module itself, whose type can be tested. The wrappers pass on only attributes.

    Training must still call the wrapper, which exchanges the gradients.
    """
    if isinstance(module, DistributedTimeoutWrapper):
        module = module.module
    return module.module.module if isinstance(module, ModuleProxyWrapper) else module
