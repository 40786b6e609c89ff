"""What our translation model and our language models have in common."""

from argparse import Namespace

import torch
from fairseq.models import BaseFairseqModel, FairseqDecoder, FairseqEncoder
from torch import Tensor, nn

from fairseq_ext.errors import UserError
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.flags import Section, values_of
from fairseq_ext.models.residuals import initialise_residuals
from fairseq_ext.nn.output import add_bias
from fairseq_ext.nn.positions import MarianPositions


class DeepModel(BaseFairseqModel):
    """Its ``forward`` takes `pairs`, each sentence's pair as in ``en-es``, and perhaps a `head`.

    `head(features, output matrix)` takes the place of the output layer. It runs inside the
    forward pass because DistributedDataParallel counts only the parameters that this reaches.
    For the same reason it takes several nested `depths` at once, and then returns a list.
    """

    args: Namespace

    def finish(self) -> None:
        """Call this once the stacks are built."""
        stacks = stacks_of(self).values()
        for stack in stacks if self.args.sinusoids == "marian" else ():
            stack.embed_positions = MarianPositions(stack.embed_positions)
        if self.args.output_bias:
            add_bias(list(stacks)[-1].output_projection)
        _clear_placeholders(self.state_dict())
        initialise_residuals(stacks_of(self), self.args)

    def output_matrix(self) -> Tensor | None:
        """Return the output layer's [vocabulary, width] matrix; an adaptive softmax has none."""
        *_, last = stacks_of(self).values()
        return None if last.output_projection is None else last.output_projection.weight

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        if any(key.startswith("models.") for key in state_dict):
            raise UserError("this is a checkpoint of fairseq's example: run fairseq-ext convert")
        super().upgrade_state_dict(state_dict)
        for key, buffer in self.named_buffers():
            if key.endswith("_float_tensor"):  # a model from elsewhere has none
                state_dict.setdefault(key, torch.zeros_like(buffer))
        _clear_placeholders(state_dict)

    def set_num_updates(self, num_updates: int) -> None:
        # The stock method searches every submodule several times an update.
        for gates in gates_of(self).values():
            gates.set_num_updates(num_updates)


def _clear_placeholders(state: dict[str, Tensor]) -> None:
    """fairseq stores a number of uninitialised memory, so equal runs would give unequal files."""
    for key, tensor in state.items():
        if key.endswith("_float_tensor"):
            tensor.zero_()


def stacks_of(model: nn.Module) -> dict[str, FairseqEncoder | FairseqDecoder]:
    return {name: getattr(model, name) for name in STACKS if hasattr(model, name)}


def gates_of(model: nn.Module) -> dict[str, Gates]:
    """Return the gates of each gated stack of any model, by the stack's name."""
    found = {name: getattr(stack, "gates", None) for name, stack in stacks_of(model).items()}
    return {name: gates for name, gates in found.items() if isinstance(gates, Gates)}


def gates_by(model: BaseFairseqModel) -> str | None:
    """Return what a model's gates belong to, if it has any: a --gates-by, or ``language``."""
    if not gates_of(model):
        return None
    return "language" if model.args.gates_from == "language" else model.args.gates_by


def skips_layers(model: nn.Module, args: Section) -> bool:
    """Can an update leave some of the model's parameters unused?"""
    return bool(gates_of(model)) or any(values_of(args).get(f"{s}_layerdrop") for s in STACKS)
