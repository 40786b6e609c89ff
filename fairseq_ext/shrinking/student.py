"""The cuts that turn the original into a student: fewer layers, and fewer words."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.preprocessing import carry_over
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.checkpoints.vocabulary import cut_tables
from fairseq_ext.data.trimming import keep_words
from fairseq_ext.errors import UserError, without_warnings
from fairseq_ext.formats.description import Description, the_only_pair
from fairseq_ext.formats.shrunk import Shape
from fairseq_ext.models.base import gates_by, stacks_of
from fairseq_ext.models.transformer import DeepTransformer
from fairseq_ext.serving.depth import footprint, set_depth
from fairseq_ext.serving.export import pruning
from fairseq_ext.serving.text import TextRules
from fairseq_ext.shrinking.text import Lesson
from fairseq_ext.surgery.depths import depth_problems
from fairseq_ext.text.languages import Pair, list_pairs

Words = tuple[set[str], set[str]]
"""The subwords that the sources use, and those that the targets use."""

_FEW_WORDS = 100_000


def open_whole(path: Path, pairs: list[Pair]) -> TrainedModel:
    """Load a model for `pairs` alone. Its description names them in the model's own codes."""
    checkpoint = Checkpoint(find_checkpoint(path))
    trained = TrainedModel.from_checkpoint(checkpoint)
    if not isinstance(trained.model, DeepTransformer):
        raise UserError(f"only a Transformer that translates can be cut, not {trained.args.arch}")
    if trained.flags.get("adaptive_softmax_cutoff"):
        raise UserError("a model with an adaptive softmax cannot be cut")
    description, rows = trained.description, gates_by(trained.model)
    carry_over(checkpoint, description)
    own = list(dict.fromkeys(the_only_pair(description.find_pairs(*p, rows)) for p in pairs))
    trained.expand(own[0] if len(own) == 1 else None)
    if not trained.gates:
        description.pairs = own
    elif len(own) == 1 and not any(pruning.obstacles_to_pruning(trained, own[0])):
        return pruning.prune_to_pair(trained, own[0]).build()
    elif set(own) != set(description.pairs):
        raise UserError(
            "a model with gates is shrunk for one of its pairs or for all of them, which are "
            f"{list_pairs(description.pairs)}; give either as --lang-pairs"
        )
    return trained


def depths_of(trained: TrainedModel) -> tuple[int, int]:
    """Count the encoder's and the decoder's layers, for the pair that uses the most."""
    used = [footprint(trained.model, pair).depths for pair in trained.description.pairs]
    return max(each["encoder"] for each in used), max(each["decoder"] for each in used)


def can_trim(description: Description) -> bool:
    return description.subword_model is not None and description.bpe_codes is None


def can_cut(whole: TrainedModel, shape: Shape) -> bool:
    stacks, wanted = stacks_of(whole.model), {"encoder": shape.encoder, "decoder": shape.decoder}
    return not any(depth_problems(name, stacks[name], k, "") for name, k in wanted.items())


def cut(whole: TrainedModel, shape: Shape, words: Words) -> TrainedModel:
    """Return a model of that shape, whose default beam is the shape's. `whole` stays as it is."""
    old, flags = whole.description, dict(whole.flags)
    smaller = _trimmed(old, words) if shape.is_trimmed else None
    if smaller is not None and smaller.source_words != smaller.target_words:
        flags |= {"share_all_embeddings": False, "share_input_embeddings": False}
    student = TrainedModel.build(old.with_beam(shape.beam), flags, whole.model.state_dict())
    if smaller is not None:
        cut_tables(student, smaller)
    wanted = {"encoder": shape.encoder, "decoder": shape.decoder}
    fewer = {n: k for (n, k), had in zip(wanted.items(), depths_of(whole), strict=True) if k < had}

    def rank(name: str, kept: int) -> list[int]:
        return spaced_layers(len(getattr(student.model, name).layers), kept)

    with without_warnings():  # that these layers were never trained together
        set_depth(student, None, fewer, rank=rank)
    return student


def spaced_layers(layers: int, kept: int) -> list[int]:
    """Choose evenly spaced layers. The first and the last stay, as the embeddings fit them."""
    return [place * (layers - 1) // max(kept - 1, 1) for place in range(kept)]


def _trimmed(description: Description, words: Words) -> Description:
    """Only the target's words cost time. So the source keeps all, unless they cost much room."""
    pairs = description.pairs
    on_both_sides = {pair.source for pair in pairs} & {pair.target for pair in pairs}
    used = words[0] & set(description.source_words), words[1] & set(description.target_words)
    if on_both_sides or len(description.source_words) > _FEW_WORDS:
        return keep_words(description, used, pairs)
    small = keep_words(description, (set(), used[1]), pairs)
    splitter = small.target_subword_model or small.subword_model
    return replace(description, target_words=small.target_words, target_subword_model=splitter)


def words_of(description: Description, rows: Iterable[Lesson]) -> Words:
    rules, used = TextRules(description), (set[str](), set[str]())
    for pair, source, target in rows:
        used[0].update(rules.tokens(source, pair))
        used[1].update(rules.target_tokens(target, pair))
    return used
