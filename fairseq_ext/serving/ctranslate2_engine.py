"""Decodes a CTranslate2 export, without loading torch or fairseq."""

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from fairseq_ext.errors import UserError
from fairseq_ext.formats.exported import ExportManifest, read_description
from fairseq_ext.formats.languages import Pair
from fairseq_ext.serving.engine import Footprint, Scored, SearchSettings, Tokens, opening_lengths

if TYPE_CHECKING:
    import ctranslate2

VOCABULARY_MAP = "vmap.txt"


def import_ctranslate2() -> ModuleType:
    try:
        import ctranslate2
    except ImportError:
        raise UserError(
            "this needs the ctranslate2 extra: pip install '.[ctranslate2]' in the checkout"
        ) from None
    return ctranslate2


def model_folder(export: Path, pairs: list[Pair], pair: Pair) -> Path:
    """Each pair has its own layers, and so its own model; a lone one lies in the export itself."""
    return export if len(pairs) <= 1 else export / str(pair)


class CTranslate2Engine:
    gates_by: str | None = "pair"  # it knows the exported pairs and no other

    def __init__(self, folder: Path, manifest: ExportManifest, device: str | None = None) -> None:
        self._library = import_ctranslate2()
        self.folder, self.manifest = folder, manifest
        self.device = device or "auto"
        self.description = read_description(folder, manifest)
        self.max_source_tokens, self._max_target_tokens = (
            positions - 1 - opening
            for positions, opening in zip(
                manifest["max_positions"], opening_lengths(self.description), strict=True
            )
        )
        self._translators: dict[Path, ctranslate2.Translator] = {}

    def footprint(self, pair: Pair) -> Footprint:
        depths, parameters = self.manifest["depths"], self.manifest["parameters"]
        name = str(pair) if self.description.pairs else next(iter(depths))  # one model for all
        return Footprint(depths=depths[name], parameters=parameters[name])

    def decode(
        self, sentences: list[Tokens], pair: Pair, search: SearchSettings
    ) -> list[list[Scored]]:
        limit = min(search.max_length, self._max_target_tokens)
        opening = self.description.target_opening(pair)
        never = ["<pad>", *self.description.suppressed]
        has_map = (self._folder_of(pair) / VOCABULARY_MAP).is_file()

        def run(batch: list[Tokens], forbidding: bool) -> list["ctranslate2.TranslationResult"]:
            return self._translator(pair).translate_batch(
                self._opened(batch, pair),
                target_prefix=[opening] * len(batch) if opening else None,
                beam_size=search.beam,
                num_hypotheses=search.beam,
                length_penalty=search.length_penalty,
                max_input_length=0,
                max_decoding_length=len(opening) + limit,
                min_decoding_length=len(opening) + search.min_length if forbidding else 0,
                suppress_sequences=[[symbol] for symbol in never] if forbidding else None,
                use_vmap=has_map,
                return_scores=True,
            )

        # Unlike fairseq, CTranslate2 renormalises when it forbids a token. So that greedy
        # scores agree, it forbids only for a sentence that turns out to need it.
        results = run(sentences, forbidding=search.beam > 1)
        for index, result in enumerate(results):
            best = result.hypotheses[0][len(opening) :]
            if len(best) < search.min_length or not set(never).isdisjoint(best):
                (results[index],) = run([sentences[index]], forbidding=True)

        def ended(sentence: Tokens, tokens: Tokens, score: float) -> Scored:
            """CTranslate2 just stops at the limit, where fairseq forces an EOS and counts it."""
            tokens = tokens[len(opening) :]
            if len(tokens) >= limit:
                (log_probs,) = self.score([sentence], [tokens], pair)
                score = sum(log_probs) / len(log_probs) ** search.length_penalty
            else:  # the opening adds nothing to CTranslate2's sum, but counts in its length
                score *= (1 + len(opening) / (len(tokens) + 1)) ** search.length_penalty
            return [token for token in tokens if token != "<s>"], score

        return [
            sorted(
                (
                    ended(sentence, *each)
                    for each in zip(found.hypotheses, found.scores, strict=True)
                ),
                key=lambda scored: -scored[1],
            )
            for sentence, found in zip(sentences, results, strict=True)
        ]

    def score(
        self, sentences: list[Tokens], targets: list[Tokens], pair: Pair
    ) -> list[list[float]]:
        opening = self.description.target_opening(pair)
        results = self._translator(pair).score_batch(
            self._opened(sentences, pair),
            [[*opening, *tokens] for tokens in targets],
            max_input_length=0,
        )
        return [result.log_probs[len(opening) :] for result in results]

    def _opened(self, sentences: list[Tokens], pair: Pair) -> list[Tokens]:
        opening = self.description.source_opening(pair)
        return [[*opening, *tokens] for tokens in sentences]

    def _folder_of(self, pair: Pair) -> Path:
        if self.manifest.get("one_model"):
            return self.folder
        return model_folder(self.folder, self.description.pairs, pair)

    def _translator(self, pair: Pair) -> "ctranslate2.Translator":
        folder = self._folder_of(pair)
        if folder not in self._translators:
            try:
                self._translators[folder] = self._library.Translator(str(folder), self.device)
            except (RuntimeError, ValueError) as error:
                raise UserError(f"CTranslate2 cannot load {folder}: {error}") from None
        return self._translators[folder]
