"""Decodes a CTranslate2 export, without loading torch or fairseq."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from fairseq_ext.errors import UserError
from fairseq_ext.formats.exported import ExportManifest, read_description
from fairseq_ext.serving.devices import parse_device, require_gpu
from fairseq_ext.serving.engine import (
    Footprint,
    Scored,
    SearchSettings,
    Tokens,
    opening_lengths,
    tokens_scored_at_once,
)
from fairseq_ext.serving.overflow import CHECK_FOLDER, QUESTION, check_files
from fairseq_ext.serving.threads import usable_threads
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    import ctranslate2

VOCABULARY_MAP = "vmap.txt"
_NO_SEED = 2**32 - 1

_Loaded = TypeVar("_Loaded")

logger = logging.getLogger(__name__)


def import_ctranslate2() -> ModuleType:
    try:
        import ctranslate2
    except ImportError:
        raise UserError(
            "this needs the ctranslate2 extra: pip install '.[ctranslate2]' in the checkout"
        ) from None
    return ctranslate2


@cache
def int8_overflows() -> bool:
    """Tell whether CTranslate2 gets large int8 products wrong on the CPU, in this process."""
    generator = import_ctranslate2().Generator
    check = _in_a_thread(partial(generator, CHECK_FOLDER, files=check_files(), intra_threads=1))
    (answer,) = check.generate_batch([[QUESTION]], max_length=1)
    return bool(answer.sequences != [["default"]])


def _in_a_thread(load: Callable[[], _Loaded]) -> _Loaded:
    """Loading sets OpenMP's thread count for the thread that loads, and torch would obey it."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(load).result()


class CTranslate2Engine:
    gates_by: str | None = "pair"  # it knows the exported pairs and no other

    def __init__(self, folder: Path, manifest: ExportManifest, device: str | None = None) -> None:
        self._library = import_ctranslate2()
        self.folder, self.manifest = folder, manifest
        self.device = device
        """With None it takes a GPU if one works, and else the CPU."""
        self.threads = usable_threads()
        self._compute_type: str | None = None
        if device is not None and (parsed := parse_device(device))[0] == "cuda":
            require_gpu(parsed[1], self._library.get_cuda_device_count(), "CTranslate2")
        self.description = read_description(folder, manifest)
        self.max_source_tokens, self.max_target_tokens = (
            positions - 1 - opening
            for positions, opening in zip(
                manifest["max_positions"], opening_lengths(self.description), strict=True
            )
        )
        self._translators: dict[Path, ctranslate2.Translator] = {}
        self._is_seeded = False

    def compute_in(self, dtype: str) -> None:
        self._compute_type = dtype
        self._translators.clear()

    def use_threads(self, count: int) -> None:
        self.threads = count
        self._translators.clear()

    def seed(self, seed: int | None) -> None:
        """CTranslate2 seeds a thread only once, so the model is loaded again, with new threads."""
        if seed is not None or self._is_seeded:
            self._library.set_random_seed(_NO_SEED if seed is None else int(seed))
            self._translators.clear()
        self._is_seeded = seed is not None

    def footprint(self, pair: Pair) -> Footprint:
        depths, parameters = self.manifest["depths"], self.manifest["parameters"]
        name = str(pair) if self.description.pairs else next(iter(depths))  # one model for all
        return Footprint(depths=depths[name], parameters=parameters[name])

    def decode(
        self, sentences: list[Tokens], pair: Pair, search: SearchSettings
    ) -> list[list[Scored]]:
        search = search.within(self.max_target_tokens)
        # Unlike fairseq, CTranslate2 renormalises when it forbids a token. So that greedy
        # scores agree, it forbids only for a sentence that turns out to need it.
        waits = _is_greedy(search) and search.needs_scores and search.min_length <= 1
        forbidding = not waits or bool(search.rules and search.rules["forbidden"])
        found, never = self._search(sentences, pair, search, forbidding), set(self._never)
        for index, ((best, _), *_) in enumerate(() if forbidding else found):
            if len(best) < search.min_length or not never.isdisjoint(best):
                (found[index],) = self._search([sentences[index]], pair, search, forbidding=True)
        keeps_order = search.rules is not None and search.sampling is None  # it is transformers'
        if search.needs_scores or not keeps_order:
            self._rescore(sentences, found, pair, search)
        if not keeps_order:
            found = [sorted(hypotheses, key=lambda scored: -scored[1]) for hypotheses in found]
        return [
            [([token for token in tokens if token != "<s>"], score) for tokens, score in hypotheses]
            for hypotheses in found
        ]

    @property
    def _never(self) -> Tokens:
        return ["<pad>", *self.description.suppressed]

    def _search(
        self, sentences: list[Tokens], pair: Pair, search: SearchSettings, forbidding: bool
    ) -> list[list[Scored]]:
        opening, sampling = self.description.target_opening(pair), search.sampling
        options: dict[str, float] = {"beam_size": search.beam, "num_hypotheses": search.beam}
        copies = 1
        if sampling is not None:
            words, copies = len(self.description.target_words), search.beam
            options = {
                "beam_size": 1,
                "sampling_topk": sampling.topk if sampling.topk and sampling.topk < words else 0,
                "sampling_topp": sampling.topp or 1.0,
                "sampling_temperature": sampling.temperature,
            }
        has_scores = search.needs_scores or not _is_greedy(search)  # they cost a softmax
        batch = [tokens for tokens in self._opened(sentences, pair) for _ in range(copies)]
        forbidden = [[symbol] for symbol in self._never]
        forbidden += search.rules["forbidden"] if search.rules else []
        results = self._translator(pair).translate_batch(
            batch,
            target_prefix=[opening] * len(batch) if opening else None,
            length_penalty=search.length_penalty,
            max_input_length=0,
            max_decoding_length=len(opening) + search.max_length,
            min_decoding_length=len(opening) + search.min_length if forbidding else 0,
            suppress_sequences=forbidden if forbidding else None,
            no_repeat_ngram_size=search.no_repeat_ngram_size,
            repetition_penalty=search.repetition_penalty,
            use_vmap=(self._folder_of(pair) / VOCABULARY_MAP).is_file(),
            return_scores=has_scores,
            **options,
        )

        def bare(tokens: Tokens, score: float) -> Scored:
            """The opening adds nothing to CTranslate2's sum, but counts in its length."""
            text = tokens[len(opening) :]
            return text, score * ((len(tokens) + 1) / (len(text) + 1)) ** search.length_penalty

        return [
            [
                bare(*each)
                for result in results[start : start + copies]
                for each in zip(result.hypotheses, result.scores or [0.0], strict=True)
            ]
            for start in range(0, len(results), copies)
        ]

    def _rescore(
        self, sentences: list[Tokens], found: list[list[Scored]], pair: Pair, search: SearchSettings
    ) -> None:
        """CTranslate2 just stops at the limit, where fairseq forces an EOS and counts it.

        Where no scores are wanted, that further pass is spent only to let a hypothesis that
        ended by itself compete with those that were cut off.
        """
        places = []
        for row, hypotheses in enumerate(found):
            cut = [
                i for i, (tokens, _) in enumerate(hypotheses) if len(tokens) >= search.max_length
            ]
            if search.needs_scores or len(cut) < len(hypotheses):
                places += [(row, rank) for rank in cut]
        targets = [found[row][rank][0] for row, rank in places]
        scores = self.score([sentences[row] for row, _ in places], targets, pair) if places else []
        for (row, rank), tokens, log_probs in zip(places, targets, scores, strict=True):
            found[row][rank] = tokens, sum(log_probs) / len(log_probs) ** search.length_penalty

    def score(
        self, sentences: list[Tokens], targets: list[Tokens], pair: Pair
    ) -> list[list[float]]:
        opening = self.description.target_opening(pair)
        results = self._translator(pair).score_batch(
            self._opened(sentences, pair),
            [[*opening, *tokens] for tokens in targets],
            max_input_length=0,
            max_batch_size=tokens_scored_at_once(self.description),
            batch_type="tokens",
        )
        return [result.log_probs[len(opening) :] for result in results]

    def _opened(self, sentences: list[Tokens], pair: Pair) -> list[Tokens]:
        opening = self.description.source_opening(pair)
        return [[*opening, *tokens] for tokens in sentences]

    def _folder_of(self, pair: Pair) -> Path:
        """Each pair has its own layers, and so its own model, unless one serves them all."""
        is_alone = self.manifest.get("one_model") or len(self.description.pairs) <= 1
        return self.folder if is_alone else self.folder / str(pair)

    def _translator(self, pair: Pair) -> "ctranslate2.Translator":
        folder = self._folder_of(pair)
        if folder not in self._translators:
            self._translators[folder] = self._load(folder)
        return self._translators[folder]

    def _load(self, folder: Path) -> "ctranslate2.Translator":
        if self.device is None and self._library.get_cuda_device_count():
            try:
                return self._load_on("cuda", folder)
            except UserError as error:
                logger.warning("%s; using the CPU", error)
        self.device = self.device or "cpu"
        return self._load_on(self.device, folder)

    def _load_on(self, device: str, folder: Path) -> "ctranslate2.Translator":
        kind, index = parse_device(device)
        asked = self._compute_type
        try:
            types = self._library.get_supported_compute_types(kind, index or 0)
            if asked not in {None, *types}:
                raise ValueError(f"--dtype there is one of {', '.join(sorted(types))}")
            load = partial(
                self._library.Translator,
                str(folder),
                kind,
                device_index=index or 0,
                compute_type=self._safe_type() if kind == "cpu" else asked or "default",
                intra_threads=self.threads,
            )
            translator = _in_a_thread(load)
            if kind == "cuda":  # it looks for CUDA's libraries only when it first computes
                translator.score_batch([["<unk>"]], [["<unk>"]])
        except (RuntimeError, ValueError) as error:
            raise UserError(f"CTranslate2 cannot load {folder} on {device}: {error}") from None
        return translator

    def _safe_type(self) -> str:
        """Choose what to compute in on the CPU: the user's type, or else one that is right."""
        asked = self._compute_type
        wanted = asked or self.manifest.get("quantize") or ""
        if not (wanted.startswith("int8") and int8_overflows()):
            return asked or "default"
        if asked is None:
            _announce_float32()
        else:
            logger.warning("--dtype %s overflows on this processor, which can cost quality", asked)
        return asked or "float32"


@cache  # once is enough, however many models a command loads
def _announce_float32() -> None:
    logger.info("int8 overflows on this processor, so the model computes in float32")


def _is_greedy(search: SearchSettings) -> bool:
    return search.beam == 1 and search.sampling is None
