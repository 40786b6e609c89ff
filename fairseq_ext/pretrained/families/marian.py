"""Marian (OPUS-MT): a SentencePiece model for each side, and tags such as ``>>fra<<``."""

import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ext.formats.description import Description
from fairseq_ext.pretrained.family import Family, Weights, layout
from fairseq_ext.pretrained.rows import PAD
from fairseq_ext.pretrained.tokenizer_files import write_piece_tokenizer
from fairseq_ext.text.framing import BOS, EOS, TARGET, Framing, new_framing
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Config, Tokenizer


class Marian(Family):
    name = model_type = "marian"
    model_class = "MarianMTModel"
    tokenizer_class = "MarianTokenizer"
    fixed_flags = layout(pre_norm=False, learned_positions=False, sinusoids="marian")
    starts_from_padding = True

    def symbol_obstacles(self, config: "Config", tokenizer: "Tokenizer") -> Iterator[str]:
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
        if not self.pairs(tokenizer):
            framing["languages"] = [tokenizer.source_lang or "", tokenizer.target_lang or ""]
        return framing

    def pairs(self, tokenizer: "Tokenizer") -> list[Pair]:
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

    def our_weights(self, theirs: Weights) -> Weights:
        weights = super().our_weights(theirs)
        return {key: tensor for key, tensor in weights.items() if "embed_positions" not in key}

    def config(self, args: Namespace, rows: Mapping[str, int], is_tied: bool) -> dict[str, object]:
        return super().config(args, rows, is_tied) | {
            "decoder_vocab_size": rows["decoder"],
            "share_encoder_decoder_embeddings": is_tied,
        }

    def write_tokenizer(self, description: Description, folder: Path, pair: Pair) -> None:
        write_piece_tokenizer(description, folder, language_options(description))


def language_options(description: Description) -> dict[str, str]:
    """Return the options with which Marian's tokeniser names the model's languages."""
    named = description.framing.get("languages", []) if description.framing else []
    codes = list(description.pairs[0]) if len(description.pairs) == 1 else named
    return dict(zip(("source_lang", "target_lang"), codes, strict=False))
