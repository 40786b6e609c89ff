"""The classes of transformers that can express a model trained here, or by stock fairseq."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from fairseq_ext.formats.description import Description
from fairseq_ext.models.flags import Section
from fairseq_ext.pretrained.families.bart import Bart
from fairseq_ext.pretrained.families.marian import MarianPieces
from fairseq_ext.pretrained.families.mbart import MBart50
from fairseq_ext.pretrained.families.nllb import Nllb
from fairseq_ext.pretrained.family import Family, Flags, Weights, layout, without_positions
from fairseq_ext.text.framing import Framing, new_framing
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Config, Tokenizer


class _WithPieces(MarianPieces):
    """Whatever the network, Marian's tokeniser takes our SentencePiece model and our order."""

    has_one_vocabulary = True

    def needs_manifest(self, tokenizer: "Tokenizer") -> bool:
        return bool(tokenizer.extra_special_tokens)

    def framing(self, config: "Config", tokenizer: "Tokenizer") -> Framing:
        return self.with_languages(new_framing("fairseq"), config, tokenizer)

    def export_obstacles(self, args: Section, description: Description) -> Iterator[str]:
        yield from super().export_obstacles(args, description)
        if description.subword_model is None or description.moses is not None:
            yield "its tokeniser needs a SentencePiece model (--subword-model), and has no Moses"
        if self.has_one_vocabulary and description.source_words != description.target_words:
            yield f"{self.model_class} has one vocabulary for both sides"

    def source_code(self, description: Description, pair: Pair) -> str | None:
        return None


class PreNorm(_WithPieces, Nllb):
    pass


class PreNormLearned(_WithPieces, MBart50):
    pass


class PostNormLearned(_WithPieces, Bart):
    pass


class PostNorm(_WithPieces):
    """FSMT is transformers' port of fairseq's default Transformer."""

    name = model_type = "fsmt"
    model_class = "FSMTForConditionalGeneration"
    fixed_flags = layout(pre_norm=False, learned_positions=False)
    bias_key = None
    has_one_vocabulary = False

    def config(self, flags: Flags, rows: Mapping[str, int], is_tied: bool) -> dict[str, object]:
        settings = super().config(flags, rows, is_tied)
        del settings["vocab_size"]
        return settings | {"src_vocab_size": rows["encoder"], "tgt_vocab_size": rows["decoder"]}

    def our_weights(self, theirs: Weights) -> Weights:
        return without_positions({key.removeprefix("model."): t for key, t in theirs.items()})

    def their_weights(self, ours: Weights) -> Weights:
        return {f"model.{key}": tensor for key, tensor in ours.items()}


PLAIN = PreNorm(), PreNormLearned(), PostNormLearned(), PostNorm()


def plain_family(flags: Flags) -> Family:
    """Choose the class that comes nearest to a model with these flags."""
    if flags["encoder_learned_pos"]:
        return PreNormLearned() if flags["encoder_normalize_before"] else PostNormLearned()
    return PreNorm() if flags["encoder_normalize_before"] else PostNorm()
