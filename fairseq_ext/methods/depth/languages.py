"""Logits that follow from a pair's two languages, so that an untrained pair has some too."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.methods.depth.scores import GateRow, ScoreTable
from fairseq_ext.methods.depth.selection import select_layers
from fairseq_ext.methods.host import upload

_SHARED = "*-*"


def _parts(pair: str) -> tuple[str, str, str]:
    source, target = pair.split("-")
    return f"{source}-*", f"*-{target}", _SHARED


class LanguageScores(ScoreTable):
    """The pair s-t has the logits (u[s] + v[t] + b) / 3, where each vector has one for each layer.

    Any W [e(s); e(t)] + b over embeddings e can be written so. This form needs no random start,
    and the mean moves no faster under Adam than a row of the table does.
    """

    def __init__(self, names: Iterable[str], layers: int, start: float, lr_scale: float) -> None:
        self.pairs = list(names)
        self.parts = sorted({part for pair in self.pairs for part in _parts(pair)})
        super().__init__(self.parts, layers, start, lr_scale)
        self.update({pair: GateRow(layers, start=None) for pair in self.pairs})
        self._places_of_trained = self._places(self.pairs)

    def knows(self, name: str) -> bool:
        return all(part in self for part in _parts(name))

    def forward(self) -> Tensor:
        """Return the logits of the trained pairs, of shape [rows, layers], in fp32."""
        return self._mean(self._places_of_trained)

    @torch.no_grad()
    def mask_of_unseen(self, name: str, masks: np.ndarray) -> np.ndarray:
        """Return the mask [layers] of an untrained pair, given the trained pairs' [rows, layers].

        It holds as many layers as the pairs that share a language with it keep on average. They
        are its highest logits among the layers that some pair keeps, since no other is trained.
        """
        languages = set(_parts(name)) - {_SHARED}
        is_kin = [not languages.isdisjoint(_parts(pair)) for pair in self.pairs]
        depth = round(float(masks[is_kin].sum(1).mean()))
        (logits,) = self._mean(self._places([name])).cpu()
        logits = logits.masked_fill(torch.from_numpy(~masks.any(0)), -torch.inf)
        return select_layers(logits, depth).numpy()

    def _places(self, pairs: Sequence[str]) -> np.ndarray:
        return np.array([self.parts.index(part) for pair in pairs for part in _parts(pair)])

    def _mean(self, places: np.ndarray) -> Tensor:
        vectors = self.stacked(self.parts)
        return vectors.index_select(0, upload(places, vectors.device)).unflatten(0, (-1, 3)).mean(1)
