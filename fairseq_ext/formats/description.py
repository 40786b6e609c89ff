"""What a checkpoint knows about its languages, so that using it needs no training flag."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypedDict

from fairseq_ext.errors import UserError
from fairseq_ext.formats.versions import check_version
from fairseq_ext.text.framing import (
    BOS,
    SOURCE,
    Framing,
    can_translate,
    fixed_languages,
    places,
    prefix_of,
    similar_codes,
    symbol_at,
    tag_of,
    unnamed_languages,
    untagged_languages,
)
from fairseq_ext.text.languages import (
    Pair,
    list_pairs,
    readings,
    same_language,
    spell_like,
    standard_code,
)
from fairseq_ext.text.own_search import OwnSearch, plain_search
from fairseq_ext.text.subwords import open_subwords

logger = logging.getLogger(__name__)

VERSION = 3
"""Version 3 adds a model's own search. A model is stored as the oldest version that holds it."""
_SINCE_VERSION_2 = ("framing", "target_subword_model", "layer_sizes", "gates_from")
STATE_KEY = "fairseq_ext"
EOS = "</s>"
SPECIAL_SYMBOLS = (BOS, "<pad>", EOS, "<unk>")  # implied by a fairseq dictionary file
MASK = "<mask>"
TRANSLATION = "ext_translation"
MULTITASK = "ext_multitask"
STREAM_LM = "ext_stream_lm"
EXAMPLE_TASK = "multilingual_translation_latent_depth"
UNNAMED = Pair("source", "target")
"""This stands for the languages of a converted model that needs no tags, if nobody names them."""


def language_token(language: str) -> str:
    return f"__{language}__"


def language_tokens_for(
    pairs: list[Pair], decoder_langtok: bool, encoder_langtok: str | None
) -> list[str]:
    marked = {pair.target for pair in pairs if decoder_langtok or encoder_langtok == "tgt"}
    marked.update(pair.source for pair in pairs if encoder_langtok == "src")
    return [language_token(language) for language in sorted(marked)]


class MosesOptions(TypedDict):
    """How fairseq's ``--tokenizer moses`` was set."""

    split_dashes: bool
    escape: bool


class LayerSizes(TypedDict):
    """What pruning has left of one layer."""

    heads: dict[str, list[int]]
    """Each attention, by its name, keeps the heads that had these numbers."""
    ffn: int


@dataclass
class Description:
    """The model's vocabulary on each side is that side's words, then the language tokens."""

    pairs: list[Pair]
    """A converted model has none, unless it is known on which pairs it was trained."""
    source_words: list[str]
    """The words start with fairseq's four special symbols."""
    target_words: list[str]
    subword_model: bytes | None = None
    """The SentencePiece model, or the ``tokenizer.json``, that splits the source text."""
    language_tokens: list[str] = field(default_factory=list)
    decoder_langtok: bool = False
    """The decoder starts from the target language's token, and not from EOS."""
    encoder_langtok: str | None = None
    """With ``src`` or ``tgt``, the source ends in that language's token, and not in EOS."""
    task: str = TRANSLATION
    """A language model has the pair ``en-en`` for each language; a masked one has MASK."""
    domains: dict[str, int] = field(default_factory=dict)
    """The number of outputs of each domain of a multitask model."""
    muir: dict[str, Any] | None = None
    """The shape of the pool that generates the weights, if one does."""
    muir_schedule: dict[str, int] | None = None
    """The updates at which the pool's search starts and stops."""
    bpe_codes: str | None = None
    """The merges that split the source text, if subword-nmt or fastBPE did so."""
    moses: MosesOptions | None = None
    """How text is tokenised before it is split, if it is."""
    framing: Framing | None = None
    """A converted model has this in place of language tokens."""
    target_subword_model: bytes | None = None
    """The SentencePiece model of the target text, if that has its own."""
    layer_sizes: dict[str, list[LayerSizes]] | None = None
    """The sizes of each stack's layers, if heads or feed-forward units are pruned."""
    gates_from: str | None = None
    """Where the gates' logits come from, if not from a table; version 1 knows no other source."""
    beam: int | None = None
    """The default width of the beam, for a model that came with no search of its own."""

    @property
    def splits_words(self) -> bool:
        return self.subword_model is not None or self.bpe_codes is not None

    @property
    def languages(self) -> list[str]:
        return sorted({language for pair in self.pairs for language in pair})

    @property
    def earlier_tasks(self) -> list[str]:
        """List the pairs or domains that earlier runs taught the model, and that it keeps."""
        return [task for stage in (self.muir or {}).get("stages", [])[:-1] for task in stage]

    def symbols(self, side: str) -> list[str]:
        """List the vocabulary of the ``encoder`` or the ``decoder``, in the order of its rows."""
        words = self.source_words if side == "encoder" else self.target_words
        return list(dict.fromkeys([*words, *self.language_tokens]))

    @property
    def suppressed(self) -> list[str]:
        """List the symbols, beside padding, that decoding must never choose."""
        return [BOS] if self.framing and self.framing["decoder_start"] == BOS else []

    @property
    def search(self) -> OwnSearch | None:
        """Return the decoding settings that the model came with, for the words that it has now."""
        own = self.framing.get("search") if self.framing else None
        if own is None:
            return None if self.beam is None else plain_search(self.beam)
        rules = own["rules"].copy()
        known = set(self.target_words if rules["forbidden"] or rules["forbidden_first"] else ())
        rules["forbidden"] = [words for words in rules["forbidden"] if known.issuperset(words)]
        rules["forbidden_first"] = [word for word in rules["forbidden_first"] if word in known]
        return own | {"rules": rules}

    def with_beam(self, beam: int) -> "Description":
        """Describe the same model, with a search of this width as its default."""
        if self.framing is None or "search" not in self.framing:
            return replace(self, beam=beam)
        search = self.framing["search"] | {"beam": beam, "sampling": None}
        return replace(self, framing=self.framing | {"search": search})

    def source_opening(self, pair: Pair) -> list[str]:
        """List the symbols that stand before the source text."""
        framing, prefix = self.framing, prefix_of(self.framing, pair)
        words = _split_prefix(self.subword_model, prefix) if prefix and self.subword_model else ()
        tags = [symbol_at(framing, p, pair) for p in framing["source_opening"]] if framing else []
        return [*words, *tags]

    def target_opening(self, pair: Pair) -> list[str]:
        """List the symbols that the decoder is made to write before the target text."""
        framing = self.framing
        return [symbol_at(framing, p, pair) for p in framing["target_opening"]] if framing else []

    def source_end(self, pair: Pair) -> str:
        if self.framing is not None:
            return symbol_at(self.framing, self.framing["source_end"], pair)
        if self.encoder_langtok is None:
            return EOS
        return self._token_of(pair.source if self.encoder_langtok == "src" else pair.target)

    def decoder_start(self, pair: Pair) -> str:
        if self.framing is not None:
            return symbol_at(self.framing, self.framing["decoder_start"], pair)
        return self._token_of(pair.target) if self.decoder_langtok else EOS

    def _token_of(self, language: str) -> str:
        """A language that a later run added with weights of its own has no token."""
        token = language_token(language)
        return token if token in self.language_tokens else EOS

    def pairs_among(self, candidates: Iterable[Pair]) -> list[Pair]:
        """List the trained pairs, or if it names none, those `candidates` that it can do."""
        framing = self.framing
        if self.pairs or framing is None:
            return self.pairs
        return [pair for pair in candidates if can_translate(framing, pair)]

    def any_pair(self) -> Pair:
        """Return a pair that the model can do, for a check or an example."""
        framing = self.framing
        if not self.pairs and framing and "prefixes" in framing:
            return Pair("en", "de")
        if self.pairs or not framing or not framing["tags"]:
            return self.pairs[0] if self.pairs else UNNAMED
        codes = list(framing["tags"])
        source = next((code for code in codes if standard_code(code) == "en"), codes[0])
        if SOURCE not in places(framing):  # so its tags are targets
            source = spell_like(fixed_languages(framing)[0] or UNNAMED.source, ())
        return Pair(source, next((code for code in codes if code != source), source))

    def find_pairs(
        self, source: str | None, target: str | None, gates_by: str | None
    ) -> list[Pair]:
        """Find the trained pairs with these languages, or the untrained one that both name."""
        if self.framing is not None and not self.pairs:
            return _any_pair(self.framing, source, target)
        source, target = (code and self._own_code(code) for code in (source, target))
        found = [p for p in self.pairs if source in (None, p.source) and target in (None, p.target)]
        if found:
            return found
        if source and target and self._admits(Pair(source, target), gates_by):
            return [Pair(source, target)]
        raise UserError(
            f"this model does not know {source or '*'}-{target or '*'}; "
            f"its pairs are {list_pairs(self.pairs)}"
        )

    def _own_code(self, code: str) -> str:
        """Return the code of the pairs that means `code`, as ``en`` for ``eng``, if one does."""
        code = spell_like(code, self.languages)
        meant = readings(code, self.languages)
        if self.framing is not None and (tag := tag_of(self.framing, code)):
            meant = [own for own in self.languages if tag_of(self.framing, own) == tag]
        return meant[0] if len(meant) == 1 and code not in self.languages else code

    def _admits(self, pair: Pair, gates_by: str | None) -> bool:
        """Tell whether the model can do a pair that is not among its own, and warn if so."""
        framing, own = self.framing, list_pairs(self.pairs)
        sources = self.languages if gates_by == "target" else [p.source for p in self.pairs]
        is_target = pair.target in [p.target for p in self.pairs]
        is_multilingual = framing and (framing["tags"] or any(framing.get("languages", ())))
        if not (framing and is_multilingual and can_translate(framing, pair)):
            if admitted := gates_by != "pair" and pair.source in sources and is_target:
                logger.warning("%s was never trained, so this is zero-shot", pair)
            return admitted
        history = f"this model was fine-tuned or exported for {own} only"
        if not is_target:
            raise UserError(
                f"{history}. Such a model may answer in those languages whatever is asked: for "
                f"{pair.target}, use the model that it came from, or fine-tune with {pair} too"
            )
        if admitted := gates_by is None or (gates_by != "pair" and pair.source in sources):
            logger.warning("%s, so %s rests on what it knew before, if anything", history, pair)
        return admitted

    def to_state(self) -> dict[str, dict[str, object]]:
        """Return fairseq's task state, in plain types, which load with ``weights_only`` on."""
        stored = {**vars(self), "pairs": [str(pair) for pair in self.pairs]}
        for name in ("bpe_codes", "moses", "beam", *_SINCE_VERSION_2):
            if stored[name] is None:
                del stored[name]  # so that release 0.1 still opens such a checkpoint
        older = 2 if any(map(stored.get, _SINCE_VERSION_2)) or self.earlier_tasks else 1
        return {STATE_KEY: {"format_version": VERSION if self.search else older, **stored}}

    @classmethod
    def from_state(cls, task_state: Mapping[str, Any] | None) -> "Description | None":
        if not task_state or STATE_KEY not in task_state:
            return None
        stored = dict(task_state[STATE_KEY])
        check_version(stored, VERSION, "this checkpoint")
        del stored["format_version"]
        return cls(**{**stored, "pairs": [Pair.parse(name) for name in stored["pairs"]]})


@lru_cache(maxsize=64)
def _split_prefix(subword_model: bytes, prefix: str) -> tuple[str, ...]:
    """Every batch asks for this, and opening a subword model is slow."""
    return tuple(open_subwords(subword_model).split(prefix.strip()))


def _any_pair(framing: Framing, source: str | None, target: str | None) -> list[Pair]:
    """Return the pair that is named, or no pair if a language that needs a tag is not named."""
    codes = framing["tags"]
    pair = Pair(
        spell_like(source or UNNAMED.source, codes), spell_like(target or UNNAMED.target, codes)
    )
    for side, own, asked in zip(UNNAMED, fixed_languages(framing), pair, strict=True):
        if own and asked != side and not same_language(own, asked):
            raise UserError(f"this model's only {side} language is {own}, not {asked}")
    if unnamed := unnamed_languages(framing, pair):
        if unknown := [language for language in unnamed if language not in UNNAMED]:
            raise UserError(
                f"this model is told its languages by name, and {unknown[0]} is no known code; "
                "use one of ISO 639, such as de or deu"
            )
        return []
    untagged = list(untagged_languages(framing, pair))
    for language in untagged:
        if language not in UNNAMED:
            meant = similar_codes(framing, language)
            hint = f"did you mean {' or '.join(meant)}?" if meant else f"it has {', '.join(codes)}"
            raise UserError(f"this model has no language {language}; {hint}")
    return [] if untagged else [pair]


def the_only_pair(pairs: list[Pair]) -> Pair:
    if not pairs:
        raise UserError("this model has many languages: name the source and the target (-s and -t)")
    if len(pairs) > 1:
        raise UserError(
            f"name the source and target languages (-s and -t) of one of {list_pairs(pairs)}"
        )
    return pairs[0]
