"""Checks that a model of ours and one of transformers split and score text alike."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import TRANSLATION
from fairseq_ext.pretrained.rows import our_rows
from fairseq_ext.pretrained.usage import Usage
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import open_subwords

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from fairseq_ext.pretrained.family import Family, Tokenizer

_SENTENCES = ("The 3 cats aren't here, are they?", "¿Dónde está el baño de la estación?")
# Nats a token. Rounding to 16 bits moves a score by hundredths; a wrong layer or token by far more.
_TOLERANCE = {torch.float16: 0.1, torch.bfloat16: 0.25}
_FULL_TOLERANCE = 1e-3


@torch.no_grad()
def check_parity(
    ours: TrainedModel,
    family: "Family",
    theirs: "PreTrainedModel",
    tokenizer: "Tokenizer",
    subject: str,
    dtype: torch.dtype,
    pair: Pair | None = None,
) -> float:
    """Return the mean gap between the two models' scores of a few sentences, in nats a token.

    Both compute in fp32. `dtype` is the type in which their weights were stored.
    """
    description = ours.description
    pair = pair or description.any_pair()
    usage = Usage.of(family, description, pair)
    if usage.source_code is not None:
        tokenizer.src_lang = usage.source_code
    sides = ("encoder", "decoder" if family.task == TRANSLATION else "encoder")
    source_rows, target_rows = (torch.tensor(our_rows(description, side)) for side in sides)
    gaps = []
    for text in (_shortened(ours, sentence, pair) for sentence in _SENTENCES):
        source, target = _numbered(ours, text, pair)
        their_source = tokenizer(usage.prefix + text, return_tensors="pt").input_ids
        if their_source.max() >= len(source_rows) or not torch.equal(
            source_rows[their_source], source
        ):
            raise UserError(
                f"{subject} splits '{text}' otherwise than its source does, so nothing was written"
            )
        if family.task == TRANSLATION:
            back = torch.zeros(len(description.symbols("decoder")), dtype=torch.long)
            back[target_rows] = torch.arange(len(target_rows))
            expected = theirs(their_source, decoder_input_ids=back[target[:, :-1]], use_cache=False)
            scored, their_scored = target[:, 1:], back[target[:, 1:]]
            logits, _ = ours.model(source, torch.tensor([source.size(1)]), target[:, :-1])
        else:
            expected, (logits, _) = theirs(their_source), ours.model(source)
            scored, their_scored = source, their_source
        gaps.append((_scores(logits, scored) - _scores(expected.logits, their_scored)).abs())
    gap, tolerance = torch.cat(gaps).mean().item(), _TOLERANCE.get(dtype, _FULL_TOLERANCE)
    if not gap <= tolerance:
        raise UserError(
            f"{subject} differs from its source by {gap:.3g} nats a token, above {tolerance}, "
            "so nothing was written"
        )
    return gap


def _shortened(ours: TrainedModel, text: str, pair: Pair) -> str:
    """Drop last words until `text` fits the model's positions."""
    limit = torch.tensor(ours.model.max_positions()).min()
    while " " in text and max(each.size(1) for each in _numbered(ours, text, pair)) > limit:
        text = text.rpartition(" ")[0]
    return text


def _numbered(ours: TrainedModel, text: str, pair: Pair) -> tuple[Tensor, Tensor]:
    """Return `text` as a source [1, S], and as a target [1, T] after the decoder's start."""
    own, (source_words, target_words) = ours.description, ours.task.dictionaries
    assert own.subword_model is not None
    source = open_subwords(own.subword_model).split(text)
    target = (
        open_subwords(own.target_subword_model).split(text) if own.target_subword_model else source
    )
    source = [*own.source_opening(pair), *source, own.source_end(pair)]
    target = [own.decoder_start(pair), *own.target_opening(pair), *target, target_words.eos_word]
    return (
        torch.tensor([list(map(source_words.index, source))]),
        torch.tensor([list(map(target_words.index, target))]),
    )


def _scores(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(-1, tokens[..., None]).flatten()
