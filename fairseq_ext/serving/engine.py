"""What a Translator needs of a decoder, and fairseq's beam search in that role."""

from argparse import Namespace
from typing import NamedTuple, Protocol

import torch
from fairseq import utils
from fairseq.data.data_utils import collate_tokens

from fairseq_ext.formats.description import Description
from fairseq_ext.formats.languages import Pair
from fairseq_ext.models.transformer import gates_by
from fairseq_ext.serving.models import TrainedModel


class Search(NamedTuple):
    beam: int
    length_penalty: float
    max_length: int
    """Tokens of the output, without EOS."""


Scored = tuple[list[str], float]
"""Tokens, and their log-probability in nats over length^length_penalty; both count EOS."""


class Engine(Protocol):
    description: Description
    gates_by: str | None
    max_source_tokens: int

    def decode(self, sentences: list[list[str]], pair: Pair, search: Search) -> list[list[Scored]]:
        """The hypotheses of each sentence, best first."""


class FairseqEngine:
    def __init__(self, trained: TrainedModel, device: str) -> None:
        self.task = trained.task
        self.model = trained.model.to(device)
        self.device = device
        self.description = trained.description
        self.gates_by = gates_by(self.model)
        limits = utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions())
        self.max_source_tokens = limits[0] - 1

    def decode(self, sentences: list[list[str]], pair: Pair, search: Search) -> list[list[Scored]]:
        source, target = self.task.dictionaries
        rows = [torch.tensor([*map(source.index, tokens), source.eos()]) for tokens in sentences]
        inputs = {
            "src_tokens": collate_tokens(rows, source.pad(), left_pad=True).to(self.device),
            "src_lengths": torch.tensor([len(row) for row in rows], device=self.device),
        }
        flags = Namespace(
            beam=search.beam, lenpen=search.length_penalty, max_len_b=search.max_length
        )
        generator = self.task.build_generator([self.model], flags)
        special = (target.bos(), target.eos())
        return [
            [
                (
                    [target[i] for i in one["tokens"].tolist() if i not in special],
                    float(one["score"]),
                )
                for one in hypotheses
            ]
            for hypotheses in self.task.generate(generator, {"net_input": inputs}, pair)
        ]
