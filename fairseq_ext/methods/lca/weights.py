"""The weights that LCA allocates over, and a way to run the model at other values of them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from fairseq_ext.methods.generated import generated_names
from fairseq_ext.methods.lca.rules import Values

Result = TypeVar("Result")


class Weights:
    """A model's parameters, a tied one once, with generated weights in place of their generator's.

    `masters` are the fp32 originals of half-precision parameters, by name. The parameters whose
    names are in `unused` are left out. Where a generator has several rows, a name ends in ``@row``.
    """

    def __init__(
        self, model: nn.Module, masters: Values | None = None, unused: Collection[str] = ()
    ) -> None:
        self.model = model
        names = {id(parameter): name for name, parameter in model.named_parameters()}
        self._slots = [
            (module._parameters, attribute, parameter, names[id(parameter)])
            for module in model.modules()
            for attribute, parameter in module.named_parameters(recurse=False)
        ]
        self._sites = generated_names(model)
        in_pools = {id(parameter) for pool in self._sites for parameter in pool.parameters()}
        self._plain: dict[str, Tensor] = {}
        self._pooled: dict[str, Tensor] = {}
        for name, parameter in model.named_parameters():
            if name not in unused:
                home = self._pooled if id(parameter) in in_pools else self._plain
                home[name] = (masters or {}).get(name, parameter)

    def read(self) -> dict[str, Tensor]:
        """Return the present values, of which only the generated ones are copies."""
        values = {name: tensor.detach() for name, tensor in self._plain.items()}
        if self._sites:
            with torch.no_grad():
                values |= self._substitute(self._pooled, self._generate)
        return values

    def _generate(self) -> dict[str, Tensor]:
        values: dict[str, Tensor] = {}
        for pool, names in self._sites.items():
            for row in pool.rows:
                weights = pool.generate(row)
                values |= {_in_row(name, row): weights[index] for index, name in names.items()}
        return values

    def run_at(self, values: Values, work: Callable[[], Result]) -> Result:
        """Do `work` while the model has these `values`. Its own tensors are not touched."""
        with ExitStack() as stack:
            for pool, names in self._sites.items():
                rows = {
                    row: {index: values[_in_row(name, row)] for index, name in names.items()}
                    for row in pool.rows
                }
                stack.enter_context(pool.given(rows))
            return self._substitute({name: values[name] for name in self._plain}, work)

    def _substitute(self, values: Values, work: Callable[[], Result]) -> Result:
        # Not torch's functional_call, which fails to restore a module that has two names.
        try:
            for slot, attribute, parameter, name in self._slots:
                slot[attribute] = values.get(name, parameter)  # type: ignore[assignment]
            return work()
        finally:
            for slot, attribute, parameter, _ in self._slots:
                slot[attribute] = parameter

    @contextmanager
    def undisturbed(self, seed: int) -> Iterator[None]:
        """Dropout is off, and the training's random numbers are left as they were."""
        modes = {module: module.training for module in self.model.modules()}
        gpus = {tensor.device for tensor in self._plain.values() if not tensor.is_cpu}
        # cuDNN refuses to differentiate a recurrent layer in eval mode.
        recurrent = any(isinstance(module, nn.RNNBase) for module in modes)
        with (
            # Else a probe drawn with torch would be the next training batch, which misleads.
            _own_random_numbers(seed, gpus),
            torch.backends.cudnn.flags(enabled=False) if recurrent and gpus else ExitStack(),
        ):
            _set_modes(dict.fromkeys(modes, False))
            try:
                yield
            finally:
                _set_modes(modes)


@contextmanager
def _own_random_numbers(seed: int, gpus: Collection[torch.device]) -> Iterator[None]:
    """Seed the CPU and these devices, and give each its earlier random state back at the end."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            runtime = torch.get_device_module(gpu)
            stack.callback(runtime.set_rng_state, runtime.get_rng_state(gpu), gpu)
            with runtime.device(gpu):
                runtime.manual_seed(seed)
        yield


def _in_row(name: str, row: str) -> str:
    return f"{name}@{row}" if row else name


def _set_modes(modes: Mapping[nn.Module, bool]) -> None:
    for module, training in modes.items():
        module.training = training
