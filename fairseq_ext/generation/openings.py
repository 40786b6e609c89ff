"""Hides a converted model's openings, such as language tags, from the search and from its user.

B sentences of S source tokens, and N hypotheses of T tokens so far.
"""

import torch
from fairseq.data import Dictionary
from fairseq.models import BaseFairseqModel
from fairseq.sequence_generator import EnsembleModelWithAlignment
from torch import Tensor
from torch.nn.functional import pad

from fairseq_ext.data.batch import Batch, NetInput
from fairseq_ext.formats.description import Description
from fairseq_ext.generation.ensemble import Record
from fairseq_ext.text.languages import Pair

_PAD = 1  # in every fairseq dictionary


def _opening_places(tokens: Tensor, length: int) -> Tensor:
    """Return the first `length` places after each row's padding, as [B, length]."""
    first = (tokens != _PAD).int().argmax(1, keepdim=True)
    return first + torch.arange(length, device=tokens.device)


def _other_places(places: Tensor, width: int) -> Tensor:
    """Return the places of each row of `width` that are not among the adjacent `places`."""
    rest = torch.arange(width - places.size(1), device=places.device)
    return rest + places.size(1) * (rest >= places[:, :1])


def with_opening(net_input: NetInput, opening: list[int]) -> NetInput:
    """Put `opening` before each source of a batch, which may be padded on either side."""
    if not opening:
        return net_input
    tokens, length = net_input["src_tokens"], len(opening)
    opened = pad(tokens, (length, 0), value=_PAD).scatter(
        1, _opening_places(tokens, length), tokens.new_tensor(opening).expand(len(tokens), -1)
    )
    return net_input | {"src_tokens": opened, "src_lengths": net_input["src_lengths"] + length}


def _without_first(tokens: Tensor, lengths: Tensor) -> Tensor:
    """Take so many tokens [B] off each row's start, and keep its padding on the side that it is."""
    is_word = tokens != _PAD
    is_kept = is_word & (is_word.cumsum(1) > lengths[:, None])
    width, is_left_padded = int(is_kept.sum(1).max()), bool(is_word[:, -1].all())
    order = (is_kept if is_left_padded else ~is_kept).argsort(dim=1, stable=True)
    packed = tokens.masked_fill(~is_kept, _PAD).gather(1, order)
    return packed[:, -width:] if is_left_padded else packed[:, :width]


def without_openings(sample: Batch, description: Description) -> Batch:
    """Take the openings out of a batch of a data-bin. Any other batch has none."""
    if description.framing is None or "origin" not in sample or sample.get("is_bare"):
        return sample
    inputs = sample["net_input"].copy()
    bare = sample | {"is_bare": True, "net_input": inputs}
    lengths = {p: len(description.source_opening(Pair.parse(p))) for p in set(sample["pairs"])}
    if any(lengths.values()):  # a prefix of text is longer for some pairs than for others
        source = inputs["src_lengths"].new_tensor([lengths[name] for name in sample["pairs"]])
        inputs["src_tokens"] = _without_first(inputs["src_tokens"], source)
        inputs["src_lengths"] = inputs["src_lengths"] - source
    if (length := len(description.framing["target_opening"])) and sample["target"] is not None:
        places = _opening_places(sample["target"], length)
        bare["target"] = sample["target"].gather(1, _other_places(places, sample["target"].size(1)))
    return bare


def drop_opening(scored: Record, description: Description, pair: Pair) -> None:
    """Take the openings out of a reference that fairseq's ``--score-reference`` has scored."""
    if description.framing is None:
        return
    length = len(description.framing["target_opening"])
    shift = len(description.source_opening(pair))
    for key in ("tokens", "positional_scores"):
        scored[key] = scored[key][length:]
    scored["score"] = scored["positional_scores"].mean()
    if scored["alignment"]:
        moved = ((source - shift, target - length) for source, target in scored["alignment"])
        scored["alignment"] = [link for link in moved if min(link) >= 0]


class OpenedEnsemble(EnsembleModelWithAlignment):
    """Takes and predicts bare text, and gives its models the openings that they expect.

    So lengths, scores, alignments and forced prefixes all count the text alone.
    """

    pair: Pair
    """Set this to the pair that is to be translated."""

    def __init__(
        self,
        models: list[BaseFairseqModel],
        description: Description,
        dictionaries: tuple[Dictionary, Dictionary],
    ) -> None:
        super().__init__(models)
        assert description.framing is not None
        self.description, self.dictionaries = description, dictionaries
        self.suppressed = list(map(dictionaries[1].index, description.suppressed))
        self.reserved = len(description.framing["target_opening"])
        """The opening takes so many of the decoder's positions."""

    def openings(self) -> tuple[list[int], list[int]]:
        """Return the ids that stand before the source, and those before the target."""
        (source, target), own = self.dictionaries, self.description
        return (
            list(map(source.index, own.source_opening(self.pair))),
            list(map(target.index, own.target_opening(self.pair))),
        )

    def forward_encoder(self, net_input: NetInput) -> list[Record]:
        tokens, (opening, target_opening) = net_input["src_tokens"], self.openings()
        self._opening = tokens.new_tensor(target_opening)
        self._text_places = None
        if opening:
            places = _opening_places(tokens, len(opening))
            self._text_places = _other_places(places, tokens.size(1) + len(opening))
        return super().forward_encoder(with_opening(net_input, opening))

    def forward_decoder(
        self,
        tokens: Tensor,
        encoder_outs: list[Record],
        incremental_states: list[Record],
        temperature: float = 1.0,
    ) -> tuple[Tensor, Tensor | None]:
        is_first_step = tokens.size(1) == 1
        if self.reserved:
            opening = self._opening.expand(len(tokens), -1)
            tokens = torch.cat([tokens[:, :1], opening, tokens[:, 1:]], 1)
        for length in range(1, tokens.size(1)) if is_first_step else ():
            for model, *state in zip(self.models, encoder_outs, incremental_states, strict=True):
                model.decoder(tokens[:, :length], *state, features_only=True)
        log_probs, attention = super().forward_decoder(
            tokens, encoder_outs, incremental_states, temperature
        )
        for symbol in self.suppressed:
            log_probs[:, symbol] = -torch.inf
        if attention is not None and self._text_places is not None:
            attention = attention.gather(1, self._text_places)
        return log_probs, attention

    def reorder_encoder_out(self, encoder_outs: list[Record], new_order: Tensor) -> list[Record]:
        if self._text_places is not None:
            self._text_places = self._text_places[new_order]
        return super().reorder_encoder_out(encoder_outs, new_order)
