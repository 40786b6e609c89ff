"""Runs our search in the place of fairseq's SequenceGenerator."""

import torch
from fairseq.data import Dictionary
from fairseq.models import BaseFairseqModel
from fairseq.search import BeamSearch
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor, nn

from fairseq_ext.data.batch import NetInput
from fairseq_ext.decoding.ensemble import Ensemble
from fairseq_ext.decoding.finishing import Hypothesis
from fairseq_ext.decoding.limits import block_repeats
from fairseq_ext.decoding.search import beam_search
from fairseq_ext.decoding.settings import GenerateRules, Search
from fairseq_ext.decoding.stepping import Stepper, TransformerStepper
from fairseq_ext.decoding.unpadded import encode_by_length
from fairseq_ext.errors import UserError
from fairseq_ext.generation.ensemble import MixedEnsemble, Record, WordsOnlyEnsemble
from fairseq_ext.generation.openings import OpenedEnsemble, with_opening
from fairseq_ext.models.base import DeepModel
from fairseq_ext.nn.beam_cache import Moves
from fairseq_ext.text.own_search import SearchRules


def is_plain(generator: SequenceGenerator) -> bool:
    """Tell whether `search` does all that `generator` would, and does it faster."""
    return (
        type(generator) is SequenceGenerator
        and type(generator.search) is BeamSearch
        and generator.lm_model is None
        and generator.token_indices_to_suppress is None
        and all(
            isinstance(m, DeepModel) and not m.decoder.need_attn for m in generator.model.models
        )
    )


@torch.no_grad()
def search(
    generator: SequenceGenerator, net_input: NetInput, start: int, settings: Search | None = None
) -> list[list[Record]]:
    """Decode a batch of one pair from the token `start`, by default as `generator` would.

    Returns each sentence's hypotheses in fairseq's form, on the CPU, best first.
    """
    models, sources = generator.model, net_input["src_tokens"]
    settings = settings or _settings_of(generator, sources.size(1))
    inputs, prefix, starts = [net_input] * len(models.models), [start], []
    if isinstance(models, OpenedEnsemble):
        source_opening, target_opening = models.openings()
        inputs = [with_opening(net_input, source_opening)] * len(inputs)
        prefix += target_opening
        never = [[symbol] for symbol in models.suppressed]
        settings = settings._replace(forbidden=[*settings.forbidden, *never])
    elif isinstance(models, MixedEnsemble):
        inputs, starts = list(models.inputs(net_input)), models.starts()
    ensemble = Ensemble(
        members=list(map(_stepper, models.models, inputs)),
        words=models.words if isinstance(models, WordsOnlyEnsemble) else None,
        temperature=generator.temperature,
        starts=starts,
    )
    found = beam_search(ensemble, settings, len(sources), prefix, sources.device)
    return [list(map(_in_fairseqs_form, hypotheses)) for hypotheses in found]


def _settings_of(generator: SequenceGenerator, source_length: int) -> Search:
    limit = int(generator.max_len_a * source_length + generator.max_len_b)
    limit = min(limit, generator.max_len - 1)
    if generator.min_len > limit:
        raise UserError(f"--min-len {generator.min_len} is above the limit of {limit} tokens")
    blocker, models = generator.repeat_ngram_blocker, generator.model
    settings = Search(
        beam=generator.beam_size,
        max_length=limit,
        min_length=generator.min_len,
        length_penalty=generator.len_penalty if generator.normalize_scores else 0,
        unk_penalty=generator.unk_penalty,
        no_repeat_ngram_size=0 if blocker is None else blocker.no_repeat_ngram_size,
    )
    if not isinstance(models, OpenedEnsemble) or (own := models.description.search) is None:
        return settings
    # The model's own settings fill in what fairseq has no flag for.
    settings = settings._replace(repetition_penalty=own["repetition_penalty"])
    return with_rules(settings, own["rules"], generator.tgt_dict)


def with_rules(settings: Search, rules: SearchRules, target: Dictionary) -> Search:
    return settings._replace(
        forbidden=[list(map(target.index, words)) for words in rules["forbidden"]],
        forbidden_first=list(map(target.index, rules["forbidden_first"])),
        rules=GenerateRules(rules["early_stopping"], rules["forces_end"], rules["renormalises"]),
    )


def _in_fairseqs_form(hypothesis: Hypothesis) -> Record:
    return {
        "tokens": torch.from_numpy(hypothesis.tokens),
        "score": torch.tensor(hypothesis.score),
        "positional_scores": torch.from_numpy(hypothesis.log_probs),
        "attention": torch.empty(0),
        "alignment": torch.empty(0),
    }


def _stepper(model: BaseFairseqModel, net_input: NetInput) -> Stepper:
    if not isinstance(model, DeepModel):
        return _FairseqStepper(model, net_input)
    source = encode_by_length(model.encoder, net_input["src_tokens"], net_input.get("pairs"))
    return TransformerStepper(model.decoder, source)


class _FairseqStepper:
    """Steps any model of fairseq's, whose states have a row for each hypothesis."""

    def __init__(self, model: BaseFairseqModel, net_input: NetInput) -> None:
        self.model = EnsembleModel([model])
        self.encoded = self.model.forward_encoder(net_input)
        self.states: list[Record] = [{}]
        self.width = 1

    def read(self, tokens: Tensor) -> None:
        self.logits(tokens)

    def logits(self, tokens: Tensor) -> Tensor:
        return self.model.forward_decoder(tokens, self.encoded, self.states)[0]

    def advance(self, moves: Moves) -> None:
        order = (moves.sentences[:, None] * self.width + moves.parents).flatten()
        self.model.reorder_incremental_state(self.states, order)
        self.encoded = self.model.reorder_encoder_out(self.encoded, order)
        self.width = moves.parents.size(1)


class RepeatBlocker(nn.Module):
    """``--no-repeat-ngram-size`` in fairseq's search, whose own blocker looks at the padding."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.no_repeat_ngram_size = size

    def forward(self, tokens: Tensor, log_probs: Tensor, _: int, __: int, step: int) -> Tensor:
        block_repeats(log_probs, tokens[:, 1 : step + 1], self.no_repeat_ngram_size)
        return log_probs
