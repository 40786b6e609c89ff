"""Decodes a checkpoint in torch."""

from copy import deepcopy

import numpy as np
import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.data.data_utils import collate_tokens

from fairseq_ext.checkpoints.finding import require_translation
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.decoding.sampling import TokenSampler
from fairseq_ext.decoding.settings import Search
from fairseq_ext.generation.searching import with_rules
from fairseq_ext.models.base import gates_by
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.serving.depth import footprint
from fairseq_ext.serving.devices import parse_device, require_gpu
from fairseq_ext.serving.engine import Footprint, Scored, SearchSettings, Tokens, opening_lengths
from fairseq_ext.serving.threads import torch_threads
from fairseq_ext.text.languages import Pair


class FairseqEngine:
    def __init__(self, trained: TrainedModel, device: str | None = None) -> None:
        require_translation(trained)
        if device is not None:
            kind, index = parse_device(device)
            if kind == "cuda":
                require_gpu(index, torch.cuda.device_count(), "torch")
        self.device = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.trained, self.task = trained, trained.task
        self.model = trained.model.to(self.device)
        self.models = [self.model]
        self.description = trained.description
        self.gates_by = gates_by(self.model)
        limits = utils.resolve_max_positions(self.task.max_positions(), self.model.max_positions())
        self.max_source_tokens, self.max_target_tokens = (
            positions - 1 - opening
            for positions, opening in zip(limits, opening_lengths(self.description), strict=True)
        )
        self._random = torch.Generator()
        self.seed(None)
        self._threads: int | None = None

    @property
    def threads(self) -> int:
        return self._threads or torch.get_num_threads()

    def use_threads(self, count: int) -> None:
        self._threads = count

    def compute_in(self, dtype: str) -> None:
        """Cast the model, but for its gates, whose rounding could choose other layers."""
        kept = {gates: deepcopy(gates.state_dict()) for gates in gates_of(self.model).values()}
        self.model.to(getattr(torch, dtype))
        for gates, state in kept.items():
            gates.float().load_state_dict(state)

    def seed(self, seed: int | None) -> None:
        if seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(int(seed))

    def footprint(self, pair: Pair) -> Footprint:
        return footprint(self.model, pair)

    def decode(
        self, sentences: list[Tokens], pair: Pair, search: SearchSettings
    ) -> list[list[Scored]]:
        target = self.task.target_dictionary
        settings = self._in_ids(search.within(self.max_target_tokens))
        generator = self.task.build_generator(self.models, None)

        def scored(hypothesis: dict[str, torch.Tensor]) -> Scored:
            ids = hypothesis["tokens"][:-1].tolist()
            return [target[i] for i in ids if i != target.bos()], float(hypothesis["score"])

        batch = {"net_input": self._source(sentences)}
        with torch_threads(self._threads):
            generated = self.task.generate(generator, batch, pair, settings=settings)
        return [list(map(scored, hypotheses)) for hypotheses in generated]

    def _in_ids(self, search: SearchSettings) -> Search:
        settings = Search(
            beam=search.beam,
            max_length=search.max_length,
            min_length=search.min_length,
            length_penalty=search.length_penalty,
            no_repeat_ngram_size=search.no_repeat_ngram_size,
            repetition_penalty=search.repetition_penalty,
            sampler=TokenSampler(self._random, *search.sampling) if search.sampling else None,
        )
        dictionary = self.task.target_dictionary
        return with_rules(settings, search.rules, dictionary) if search.rules else settings

    @torch.no_grad()
    def score(
        self, sentences: list[Tokens], targets: list[Tokens], pair: Pair
    ) -> list[list[float]]:
        dictionary = self.task.target_dictionary
        ended = [[*tokens, dictionary.eos_word] for tokens in targets]
        following = self._pad(ended, dictionary, left=False)
        with torch_threads(self._threads):
            log_probs = self.predict(sentences, targets, pair).log_softmax(-1)
        rows = log_probs.gather(-1, following[..., None])[..., 0].tolist()
        return [row[: len(tokens)] for row, tokens in zip(rows, ended, strict=True)]

    def predict(self, sentences: list[Tokens], targets: list[Tokens], pair: Pair) -> torch.Tensor:
        """Return the words' log-probabilities at each token of the targets and at EOS: [B, T, V].

        They leave out the language tokens, and so add up to less than one.
        """
        own = self.description
        opening = own.target_opening(pair)
        sources = self._source([[*own.source_opening(pair), *tokens] for tokens in sentences])
        previous = [[own.decoder_start(pair), *opening, *tokens] for tokens in targets]
        output = self.model(
            **self.task.encoder_input(sources, pair),
            prev_output_tokens=self._pad(previous, self.task.target_dictionary, left=False),
        )
        log_probs = self.model.get_normalized_probs(output, log_probs=True)
        return log_probs[:, len(opening) :, : len(own.target_words)]

    @torch.no_grad()
    def decoder_masks(self, sentences: list[Tokens], pair: Pair) -> np.ndarray:
        """Return which layers of a gated decoder each sentence uses, as [sentences, layers]."""
        opening = self.description.source_opening(pair)
        sources = self._source([[*opening, *tokens] for tokens in sentences])
        inputs = self.task.encoder_input(sources, pair)
        encoded = self.model.encoder.encode(inputs["src_tokens"], inputs.get("pairs"))
        return (self.model.decoder.gating_for(encoded).values > 0).cpu().numpy()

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
