"""Decodes with the mean of several models' probabilities."""

from collections import Counter

import torch
from torch import Tensor

from fairseq_ext.serving.engine import Footprint, Scored, SearchSettings, Tokens
from fairseq_ext.serving.fairseq_engine import FairseqEngine
from fairseq_ext.text.languages import Pair


class EnsembleEngine(FairseqEngine):
    """The first member names the pairs and splits the text, and all must know the chosen pair."""

    def __init__(self, members: list[FairseqEngine]) -> None:
        super().__init__(members[0].trained, members[0].device)
        self.members = members
        self.models = [member.model for member in members]
        self.max_source_tokens = min(member.max_source_tokens for member in members)
        self.max_target_tokens = min(member.max_target_tokens for member in members)
        self._known_pairs: set[Pair] = set()
        for member in members[1:]:
            self.task.admit(member.model, member.description)

    def compute_in(self, dtype: str) -> None:
        for member in self.members:
            member.compute_in(dtype)

    def footprint(self, pair: Pair) -> Footprint:
        sizes = [member.footprint(pair) for member in self.members]
        depths = sum((Counter(size.depths) for size in sizes), Counter[str]())
        return Footprint(dict(depths), sum(size.parameters for size in sizes))

    def decode(
        self, sentences: list[Tokens], pair: Pair, search: SearchSettings
    ) -> list[list[Scored]]:
        self._require(pair)
        return super().decode(sentences, pair, search)

    def predict(self, sentences: list[Tokens], targets: list[Tokens], pair: Pair) -> Tensor:
        self._require(pair)
        total = self.members[0].predict(sentences, targets, pair)
        for member in self.members[1:]:
            total = torch.logaddexp(total, member.predict(sentences, targets, pair))
        return total

    def _require(self, pair: Pair) -> None:
        if pair not in self._known_pairs:
            for member in self.members[1:]:
                member.description.find_pairs(*pair, member.gates_by)
            self._known_pairs.add(pair)
