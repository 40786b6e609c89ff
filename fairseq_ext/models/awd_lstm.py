"""AWD-LSTM (Merity et al., 2018), a language model: B streams of T tokens, embedded at width E."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Optional

import torch
from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.models import FairseqDecoder, FairseqLanguageModel, register_model
from fairseq.tasks import FairseqTask
from torch import Tensor, nn
from torch.nn.functional import dropout, linear

from fairseq_ext.errors import refuse
from fairseq_ext.models.flags import Section, broken_rules, option, read_flags

AWD_LSTM = "awd_lstm"

State = list[tuple[Tensor, Tensor]]
"""Each layer's hidden state and cell, both of shape [1, B, width]."""


def _dropout(default: float, where: str) -> Any:
    return option(default, f"dropout {where}", at_least=0, below=1)


@dataclass
class AwdLstmConfig(FairseqDataclass):
    decoder_layers: int = option(3, "LSTM layers", above=0)
    decoder_embed_dim: int = option(400, "width of the embeddings and the last layer", above=0)
    decoder_hidden_size: int = option(1152, "width of the other layers", above=0)
    lstm_parameters: Optional[int] = option(  # noqa: UP045 (fairseq cannot read X | None)
        None, "in place of --decoder-hidden-size: give the layers about so many weights", above=0
    )
    word_dropout: float = _dropout(0.1, "of whole words from the embedding table")
    input_dropout: float = _dropout(0.65, "on the embeddings")
    hidden_dropout: float = _dropout(0.2, "between the layers")
    output_dropout: float = _dropout(0.4, "on the last layer's output")
    weight_dropout: float = _dropout(0.5, "on the recurrent matrices")


def layer_widths(cfg: AwdLstmConfig) -> list[int]:
    """List the width of the embeddings, and then of each layer's output."""

    def widths(hidden: int) -> list[int]:
        return [cfg.decoder_embed_dim, *[hidden] * (cfg.decoder_layers - 1), cfg.decoder_embed_dim]

    if (goal := cfg.lstm_parameters) is None:
        return widths(cfg.decoder_hidden_size)

    def distance(own: list[int]) -> int:
        return abs(goal - sum(4 * width * (inputs + width) for inputs, width in pairwise(own)))

    return min(map(widths, range(1, math.isqrt(goal) + 1)), key=distance)


@register_model(AWD_LSTM, dataclass=AwdLstmConfig)
class AwdLstm(FairseqLanguageModel):
    @classmethod
    def build_model(cls, cfg: Section, task: FairseqTask) -> "AwdLstm":
        flags = read_flags(AwdLstmConfig, cfg)
        problems = list(broken_rules(flags))
        if flags.lstm_parameters and flags.decoder_layers < 2:
            problems.append("--lstm-parameters needs two --decoder-layers or more")
        if not hasattr(task, "eval_lm_dataloader") or getattr(task, "stacks", ()) == ("encoder",):
            problems.append(f"--arch {AWD_LSTM} predicts the next token: use --task ext_stream_lm")
        refuse("cannot build this model", problems)
        return cls(AwdLstmDecoder(flags, task.target_dictionary))


class AwdLstmDecoder(FairseqDecoder):
    def __init__(self, cfg: AwdLstmConfig, dictionary: Dictionary) -> None:
        super().__init__(dictionary)
        self.cfg = cfg
        self.embed_tokens = nn.Embedding(len(dictionary), cfg.decoder_embed_dim)
        nn.init.uniform_(self.embed_tokens.weight, -0.1, 0.1)
        # The cells only hold the weights, which may be generated, and are dropped before each use.
        self.layers = nn.ModuleList(nn.LSTMCell(*sizes) for sizes in pairwise(layer_widths(cfg)))
        self.output_projection = nn.Linear(cfg.decoder_embed_dim, len(dictionary))
        self.output_projection.weight = self.embed_tokens.weight
        nn.init.zeros_(self.output_projection.bias)
        self.carried: dict[str, State] = {}
        """The streams' last states, under ``train`` and ``eval``, so neither disturbs the other."""

    def forward(
        self, tokens: Tensor, continues: bool | None = None, **_: object
    ) -> tuple[Tensor, dict[str, Tensor | None]]:
        """Map tokens [B, T] to the next token's logits [B, T, vocabulary].

        A batch of streams says whether it `continues` the last one; any other starts from rest.
        The extras hold the last layer's ``output`` and its ``dropped_output``, both [B, T, E].
        """
        cfg, mode = self.cfg, "train" if self.training else "eval"
        before, after = self.carried.get(mode) if continues else None, []
        x = self._embed(tokens)
        for index, cell in enumerate(self.layers):
            x = self._drop_alike_at_all_steps(x, cfg.hidden_dropout if index else cfg.input_dropout)
            x, hidden, memory = self._run(cell, x, before[index] if before else None)
            after.append((hidden.detach(), memory.detach()))
        if continues is not None:
            self.carried[mode] = after
        dropped = self._drop_alike_at_all_steps(x, cfg.output_dropout)
        logits = linear(dropped, self.output_projection.weight, self.output_projection.bias)
        return logits, {"attn": None, "output": x, "dropped_output": dropped}

    def _embed(self, tokens: Tensor) -> Tensor:
        """A word that is dropped is missing wherever it stands in the batch."""
        x = self.embed_tokens(tokens)
        kept = x.new_ones(self.embed_tokens.num_embeddings, 1)
        return x * dropout(kept, self.cfg.word_dropout, self.training)[tokens]

    def _drop_alike_at_all_steps(self, x: Tensor, rate: float) -> Tensor:
        return x * dropout(x.new_ones(len(x), 1, x.size(2)), rate, self.training)

    def _run(
        self, cell: Any, x: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run one layer over x [B, T, inputs]. Streams that have ended are the `state`'s last."""
        if state is None or state[0].size(1) < len(x):
            start = [x.new_zeros(1, len(x), cell.hidden_size)] * 2
        else:
            start = [each[:, : len(x)].to(x).contiguous() for each in state]
        recurrent = dropout(cell.weight_hh, self.cfg.weight_dropout, self.training)
        return torch.lstm(
            x,
            start,
            [cell.weight_ih, recurrent, cell.bias_ih, cell.bias_hh],
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=True,
        )
