"""Decodes with fairseq's beam search."""

from argparse import Namespace

import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.data.data_utils import collate_tokens

from fairseq_ext.checkpoints.finding import require_translation
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import Pair
from fairseq_ext.models.base import gates_by
from fairseq_ext.serving.depth import footprint
from fairseq_ext.serving.engine import Footprint, Scored, SearchSettings, Tokens, opening_lengths


class FairseqEngine:
    def __init__(self, trained: TrainedModel, device: str | None = None) -> None:
        require_translation(trained)
        if device == "cuda" and not torch.cuda.is_available():
            raise UserError("torch finds no GPU here; use the device cpu")
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.task = trained.task
        self.model = trained.model.to(self.device)
        self.description = trained.description
        self.gates_by = gates_by(self.model)
        limits = utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions())
        self.max_source_tokens = limits[0] - 1 - opening_lengths(self.description)[0]

    def footprint(self, pair: Pair) -> Footprint:
        return footprint(self.model, pair)

    def decode(
        self, sentences: list[Tokens], pair: Pair, search: SearchSettings
    ) -> list[list[Scored]]:
        target = self.task.target_dictionary
        flags = Namespace(
            beam=search.beam,
            lenpen=search.length_penalty,
            max_len_b=search.max_length,
            min_len=search.min_length,
        )
        generator = self.task.build_generator([self.model], flags)

        def scored(hypothesis: dict[str, torch.Tensor]) -> Scored:
            ids = hypothesis["tokens"][:-1].tolist()
            return [target[i] for i in ids if i != target.bos()], float(hypothesis["score"])

        generated = self.task.generate(generator, {"net_input": self._source(sentences)}, pair)
        return [list(map(scored, hypotheses)) for hypotheses in generated]

    @torch.no_grad()
    def score(
        self, sentences: list[Tokens], targets: list[Tokens], pair: Pair
    ) -> list[list[float]]:
        dictionary = self.task.target_dictionary
        start = self.description.decoder_start(pair)
        opening = self.description.target_opening(pair)
        sentences = [[*self.description.source_opening(pair), *tokens] for tokens in sentences]
        targets = [[*opening, *tokens] for tokens in targets]
        inputs = self.task.encoder_input(self._source(sentences), pair)
        previous = self._pad([[start, *tokens] for tokens in targets], dictionary, left=False)
        following = self._pad(
            [[*tokens, dictionary.eos_word] for tokens in targets], dictionary, False
        )
        output = self.model(**inputs, prev_output_tokens=previous)
        log_probs = self.model.get_normalized_probs(output, log_probs=True)
        among_words = log_probs[..., : len(self.description.target_words)].log_softmax(-1)
        rows = among_words.gather(-1, following[..., None])[..., 0].tolist()
        return [
            row[len(opening) : len(tokens) + 1] for row, tokens in zip(rows, targets, strict=True)
        ]

    def _source(self, sentences: list[Tokens]) -> dict[str, torch.Tensor]:
        dictionary = self.task.source_dictionary
        ended = [[*tokens, dictionary.eos_word] for tokens in sentences]
        return {
            "src_tokens": self._pad(ended, dictionary, left=True),
            "src_lengths": torch.tensor(list(map(len, ended)), device=self.device),
        }

    def _pad(self, sentences: list[Tokens], dictionary: Dictionary, left: bool) -> torch.Tensor:
        rows = [torch.tensor(list(map(dictionary.index, tokens))) for tokens in sentences]
        return collate_tokens(rows, dictionary.pad(), left_pad=left).to(self.device)
