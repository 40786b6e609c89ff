"""``--compile-layers``: training through ``torch.compile``."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass
from torch import nn

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.flags import option
from fairseq_ext.models.transformer import is_our_transformer

# They change a layer's weights or hooks as it runs, and each change would be compiled anew.
_RECOMPILING = {"muir": "--muir", "log_gradient_stats": "--log-gradient-stats"}


@dataclass
class CompilingFlags(FairseqDataclass):
    compile_layers: bool = option(
        False, "train the layers through torch.compile: fewer operations, but slower on a CPU"
    )


@register_callback("compiling")
class Compiling(Callback):
    flags: CompilingFlags = CompilingFlags()

    def conflicts(self) -> Iterator[str]:
        if not is_our_transformer(self.training.model_flags):
            yield "--compile-layers needs one of our architectures, such as deep_transformer"
        for name, flag in _RECOMPILING.items():
            if any(getattr(each.flags, name, False) for each in self.training.callbacks):
                yield f"--compile-layers does not work with {flag}"

    def on_model(self, model: nn.Module) -> None:
        for stack in stacks_of(model).values():
            stack.compiles_layers = True
