"""Builds a model whose weights are known without drawing, or holding, initial ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = ("uniform_", "normal_", "kaiming_uniform_")


class WithoutInitialValues(TorchFunctionMode):
    """Leaves new weights as untouched memory, which costs neither time nor room."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in _DRAWS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def share_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Let the parameters use the memory and the type of `weights`. Tied ones stay tied."""
    for name, parameter in model.named_parameters():
        if name in weights and weights[name].shape == parameter.shape:
            parameter.data = weights[name]
