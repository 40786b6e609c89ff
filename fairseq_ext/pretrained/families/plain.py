"""The classes of transformers that can express a model trained here, or by stock fairseq."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path

from fairseq_ext.formats.description import Description
from fairseq_ext.pretrained.families.bart import Bart
from fairseq_ext.pretrained.families.mbart import MBart50
from fairseq_ext.pretrained.families.nllb import Nllb
from fairseq_ext.pretrained.family import Family, Weights, layout
from fairseq_ext.pretrained.tokenizer_files import write_piece_tokenizer
from fairseq_ext.text.languages import Pair


class _WithPieces(Family):
    """Whatever the network, Marian's tokeniser takes our SentencePiece model and our order."""

    tokenizer_class = "MarianTokenizer"
    has_one_vocabulary = True

    def export_obstacles(self, args: Namespace, description: Description) -> Iterator[str]:
        yield from super().export_obstacles(args, description)
        if description.subword_model is None or description.moses is not None:
            yield "its tokeniser needs a SentencePiece model (--subword-model), and has no Moses"
        if self.has_one_vocabulary and description.source_words != description.target_words:
            yield f"{self.model_class} has one vocabulary for both sides"

    def source_code(self, description: Description, pair: Pair) -> str | None:
        return None

    def write_tokenizer(self, description: Description, folder: Path, pair: Pair) -> None:
        write_piece_tokenizer(description, folder, {})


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

    def config(self, args: Namespace, rows: Mapping[str, int], is_tied: bool) -> dict[str, object]:
        settings = super().config(args, rows, is_tied)
        del settings["vocab_size"]
        return settings | {"src_vocab_size": rows["encoder"], "tgt_vocab_size": rows["decoder"]}

    def their_weights(self, ours: Weights) -> Weights:
        return {f"model.{key}": tensor for key, tensor in ours.items()}


def plain_family(args: Namespace) -> Family:
    """Choose the class that comes nearest to a model with these flags."""
    if args.encoder_learned_pos:
        return PreNormLearned() if args.encoder_normalize_before else PostNormLearned()
    return PreNorm() if args.encoder_normalize_before else PostNorm()
