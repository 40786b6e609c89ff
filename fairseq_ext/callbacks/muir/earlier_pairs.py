"""One Transformer that holds the pairs of several runs, each run with weights of its own."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fairseq_ext.errors import UserError
from fairseq_ext.methods.muir import Pool
from fairseq_ext.nn.transformer import Transformer


class EarlierPairs(nn.Module):
    """Each stage has its own locations in the pool, and its own embeddings, norms and biases.

    The model holds those plain parameters for the last stage, and a shelf here holds each earlier
    stage's. They trade places when the encoder is given a pair of that stage.
    """

    def __init__(self, model: Transformer, pool: Pool, stages: list[list[str]]) -> None:
        super().__init__()
        self.stages, self._pool = stages, [pool]  # in a list, so that it is no submodule
        self.plain = {
            name: each for name, each in model.named_parameters() if not name.startswith("muir.")
        }
        self.shelves = nn.ModuleList(nn.Module() for _ in stages[:-1])
        for shelf in self.shelves:
            for name, parameter in self.plain.items():
                shelf.register_buffer(_on_shelf(name), torch.zeros_like(parameter))
        model.encoder.on_pairs = self.select
        model.register_state_dict_pre_hook(self._select_last)
        model.register_load_state_dict_pre_hook(self._select_last)

    def newest_shelf(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the entries of this module's state that hold the `weights` of the stage before."""
        index = len(self.shelves) - 1
        return {f"shelves.{index}.{_on_shelf(name)}": weights[name] for name in self.plain}

    def select(self, pairs: Sequence[str]) -> None:
        stages = {self._stage_of(pair) for pair in set(pairs)}
        if len(stages) != 1:
            known = "; ".join(map(", ".join, self.stages))
            raise UserError(
                f"this model learned its pairs one after another ({known}), and a batch cannot "
                "mix them: name one with -s and -t"
            )
        self._select(*stages)

    def _stage_of(self, pair: str) -> int:
        for index, stage in enumerate(self.stages):
            if pair in stage:
                return index
        raise UserError(f"this model learned its pairs one after another, and never {pair}")

    def _select_last(self, model: nn.Module, *_: object) -> None:
        if hasattr(model, "muir"):  # else it has been expanded, and stays at its stage
            self._select(len(self.shelves))

    def _select(self, stage: int) -> None:
        (pool,) = self._pool
        if stage != pool.copy:
            self._trade(pool.copy)
            self._trade(stage)
            pool.copy = stage

    @torch.no_grad()
    def _trade(self, stage: int) -> None:
        for name, parameter in self.plain.items() if stage < len(self.shelves) else ():
            stored, held = self.shelves[stage].get_buffer(_on_shelf(name)), parameter.clone()
            parameter.copy_(stored)
            stored.copy_(held)


def _on_shelf(name: str) -> str:
    return name.replace(".", "/")
