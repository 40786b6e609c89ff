"""Marian (OPUS-MT): a SentencePiece model for each side, and tags such as ``>>fra<<``."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ext.formats.description import UNNAMED, Description
from fairseq_ext.pretrained.family import Family, Flags, Weights, layout, without_positions
from fairseq_ext.pretrained.rows import PAD
from fairseq_ext.pretrained.tokenizer_files import write_piece_tokenizer
from fairseq_ext.text.framing import BOS, EOS, TARGET, Framing, new_framing
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Config, Tokenizer


class MarianPieces(Family):
    """The part of a family that follows from Marian's tokeniser, which other networks use too."""

    tokenizer_class = "MarianTokenizer"

    def pairs(self, config: "Config", tokenizer: "Tokenizer") -> list[Pair]:
        """A group such as ``mul``, or a code such as ``zho``, is not how users name their text."""
        pair = Pair(tokenizer.source_lang or "", tokenizer.target_lang or "")
        is_plain = all(re.fullmatch("[a-z]{2}", code) for code in pair)
        return [pair] if is_plain and not tokenizer.supported_language_codes else []

    def vocabulary(self, tokenizer: "Tokenizer", side: str) -> dict[str, int]:
        is_apart = side == "decoder" and tokenizer.separate_vocabs
        return tokenizer.target_encoder if is_apart else tokenizer.get_vocab()

    def subword_models(self, tokenizer: "Tokenizer") -> tuple[bytes, bytes | None]:
        models = tokenizer.spm_source, tokenizer.spm_target
        source, target = (model.serialized_model_proto() for model in models)
        return source, None if target == source else target

    def with_languages(self, framing: Framing, config: "Config", tokenizer: "Tokenizer") -> Framing:
        named = [tokenizer.source_lang or "", tokenizer.target_lang or ""]
        return framing if self.pairs(config, tokenizer) else framing | {"languages": named}

    def write_tokenizer(self, description: Description, folder: Path, pair: Pair) -> None:
        named = description.framing.get("languages", []) if description.framing else []
        codes = list(pair) if description.pairs == [pair] != [UNNAMED] else named
        options = dict(zip(("source_lang", "target_lang"), codes, strict=False))
        write_piece_tokenizer(description, folder, options)


class Marian(MarianPieces):
    name = model_type = "marian"
    model_class = "MarianMTModel"
    fixed_flags = layout(pre_norm=False, learned_positions=False, sinusoids="marian")
    starts_from_padding = True

    def tokenizer_obstacles(self, config: "Config", tokenizer: "Tokenizer") -> Iterator[str]:
        source, target = (self.vocabulary(tokenizer, side) for side in ("encoder", "decoder"))
        if missing := [s for s in (PAD, EOS, "<unk>") if s not in source or s not in target]:
            yield f"its vocabulary lacks {' and '.join(missing)}"
        elif config.decoder_start_token_id not in (target[PAD], target[EOS]):
            yield f"its decoder starts from neither {PAD} nor {EOS}"

    def framing(self, config: "Config", tokenizer: "Tokenizer") -> Framing:
        tags = {tag[2:-2].replace("-", "_"): tag for tag in tokenizer.supported_language_codes}
        target = self.vocabulary(tokenizer, "decoder")
        framing = new_framing(
            self.name,
            source_opening=(TARGET,) if tags else (),
            decoder_start=EOS if config.decoder_start_token_id == target[EOS] else BOS,
            tags=tags,
        )
        return self.with_languages(framing, config, tokenizer)

    def our_weights(self, theirs: Weights) -> Weights:
        return without_positions(super().our_weights(theirs))

    def config(self, flags: Flags, rows: Mapping[str, int], is_tied: bool) -> dict[str, object]:
        return super().config(flags, rows, is_tied) | {
            "decoder_vocab_size": rows["decoder"],
            "share_encoder_decoder_embeddings": is_tied,
        }
