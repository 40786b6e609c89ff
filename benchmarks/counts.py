"""What matters on a GPU and can be counted without one: activations, operations and waits."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
import typer
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from torch import Tensor

from benchmarks import common, stand_in
from benchmarks.trainers import Turn, take_turns, trainers
from benchmarks.training import OURS
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.criterions.config import LatentDepthCriterionConfig
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion
from fairseq_ext.formats.description import Description
from fairseq_ext.text.languages import parse_pairs

# With so few words, the ratio owes nothing to the fused loss, which never holds the logits.
WORDS, SENTENCES, LENGTH = 64, 8, 128
PRECISIONS = {"fp32": "", "bf16": "--bf16", "fp16": "--fp16", "AMP": "--amp"}
SHORT_RUN = f"{OURS} --max-tokens 200 --fp16-init-scale 1"
# Committed at once, the masks and so the work are the same in each precision.
PHASES = {"While the gates learn": "", "After the commit": "--soft-update 0 --commit-update 0"}


def main(data: Path) -> None:
    """DATA is a data-bin of en-es, en-fr, en-de and en-nl."""
    # In bf16, attention takes another path on the CPU, so fp16 stands for both on a GPU.
    common.print_machine()
    _activations()
    _operations(data)
    if stand_in.is_supported():
        _waits(data)


def _activations() -> None:
    rows = []
    for width, attention_dropout in ((32, 0.0), (512, 0.0), (32, 0.1)):
        for name, dtype in (("fp32", torch.float32), ("fp16", torch.float16)):
            stock, *ours = (
                saved_bytes(arch, width, dtype, attention_dropout)
                for arch in ("transformer", "deep_transformer", "latent_transformer")
            )
            rows.append([width, attention_dropout, name, *(f"{each / stock:.2f}" for each in ours)])
    header = ["Width", "Attention dropout", "Saved, against stock", "No gates", "Soft gates"]
    common.print_markdown(header, rows)


def saved_bytes(arch: str, width: int, dtype: torch.dtype, attention_dropout: float = 0) -> int:
    """Count the memory, beyond the weights, that one batch's loss holds for its backward pass."""
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *map(str, range(WORDS - 4))]
    flags = Namespace(
        arch=arch,
        encoder_layers=2,
        decoder_layers=4,
        encoder_embed_dim=width,
        encoder_ffn_embed_dim=2 * width,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_normalize_before=True,
        decoder_normalize_before=True,
        dropout=0.1,
        attention_dropout=attention_dropout,
        soft_select=arch == "latent_transformer",
    )
    trained = TrainedModel.build(Description(parse_pairs("en-es"), symbols, symbols), flags)
    model = trained.model.to(dtype).train()
    if arch == "transformer":
        criterion = LabelSmoothedCrossEntropyCriterion(trained.task, False, 0.1)
    else:
        config = LatentDepthCriterionConfig(sentence_avg=False, label_smoothing=0.1)
        criterion = LatentDepthCriterion(config, trained.task)
    saved: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        return saved.setdefault(tensor.untyped_storage().data_ptr(), tensor).detach()

    with torch.autograd.graph.saved_tensors_hooks(note, _never_unpacked):
        criterion(model, _batch())
    weights = {each.untyped_storage().data_ptr() for each in model.parameters()}
    return sum(each.untyped_storage().nbytes() for at, each in saved.items() if at not in weights)


def _never_unpacked(tensor: Tensor) -> Tensor:
    raise AssertionError("no backward pass is to run")


def _batch() -> dict[str, Any]:
    source, target = torch.randint(4, WORDS, (2, SENTENCES, LENGTH)).unbind()
    source[0, :8] = target[0, -8:] = 1  # a real batch has some padding
    inputs = {"src_tokens": source, "src_lengths": None, "prev_output_tokens": target}
    sizes = {"ntokens": int((target != 1).sum()), "pairs": ["en-es"] * SENTENCES}
    return {"net_input": inputs, "target": target, **sizes}


def _in_each_phase(data: Path, precision: str, on_stand_in: bool = False) -> list[Turn]:
    """Count an update of each phase, away from the start and from a line of the log."""
    commands = {name: f"{SHORT_RUN} {PRECISIONS[precision]} {own}" for name, own in PHASES.items()}
    with trainers(data, commands, on_stand_in) as running:
        take_turns(running, 1, 2)
        return [each.run(1, count_operations=not on_stand_in) for each in running.values()]


def _operations(data: Path) -> None:
    counts = zip(PHASES, _in_each_phase(data, "fp32"), _in_each_phase(data, "fp16"), strict=True)
    rows = [
        [phase, f"{a.operations:,}", f"{b.operations:,}", f"{b.operations / a.operations:.2f}"]
        for phase, a, b in counts
    ]
    common.print_markdown(["Operations in an update", "fp32", "fp16", "Ratio"], rows)


def _waits(data: Path) -> None:
    rows = [
        [name, *(f"{t.our_waits} of {t.waits}" for t in _in_each_phase(data, name, True))]
        for name in PRECISIONS
    ]
    common.print_markdown(["Our waits in an update, of all", *PHASES], rows)


if __name__ == "__main__":
    typer.run(main)
