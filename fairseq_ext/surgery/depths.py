"""Has a trained model run at a depth that is chosen after training."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fairseq_ext.errors import UserError, refuse
from fairseq_ext.methods.depth.gates import Gates, select_layers
from fairseq_ext.methods.depth.nesting import NestedGates
from fairseq_ext.nn.rows import row_name
from fairseq_ext.nn.stack import Stack
from fairseq_ext.surgery.layers import keep_layers
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)

_SHUT = -1e4  # a logit whose sigmoid is exactly 0


def run_at_depth(model: nn.Module, depth: int) -> None:
    """Keep `depth` layers in each stack that was trained to lose some. Warn if it never was."""
    stacks = adjustable_stacks(model)
    refuse(
        "cannot run at this depth",
        (
            problem
            for name, stack in stacks.items()
            for problem in depth_problems(name, stack, own_depth(stack, depth), "--depth")
        ),
    )
    for name, stack in stacks.items():
        if stack.gates and stack.gates.by_sentence:
            keep_mean_depth(name, stack.gates, depth)
            continue
        if needs_ranking(stack, depth):
            raise UserError(
                f"--depth: the {name} was trained with neither gates nor LayerDrop, so its layers "
                f"must be ranked first; decode the model of fairseq-ext export --depth {depth}"
            )
        mask = best_layers(stack, [own_depth(stack, depth)] * row_count(stack))
        if not was_trained(stack, mask).all():
            warn_untrained(name, stack, mask)
        apply_mask(stack, mask)


def own_depth(stack: Stack, depth: int) -> int:
    """Return how many layers ``--depth`` leaves a stack, which may follow the decoder."""
    return stack.gates.own_depth(depth) if stack.gates else depth


def follows_another(stack: Stack) -> bool:
    return isinstance(stack.gates, NestedGates) and bool(stack.gates.follows)


def keep_mean_depth(name: str, gates: Gates, depth: int) -> bool:
    """Have gates that choose by sentence keep `depth` layers on average; was that trained?"""
    is_trained, gates.depth = gates.depth == depth, depth
    if not gates.is_committed:
        gates.commit()
    if not is_trained:
        logger.warning(
            "the %s was never trained at a mean depth of %d, so it may do far worse; "
            "fairseq-ext tradeoff measures by how much",
            name,
            depth,
        )
    return is_trained


def deep_stacks(model: nn.Module) -> dict[str, Stack]:
    stacks = {name: each for name, each in model.named_children() if isinstance(each, Stack)}
    if not stacks:
        raise UserError("only a Transformer built of fairseq-ext's layers can change its depth")
    return stacks


def adjustable_stacks(model: nn.Module) -> dict[str, Stack]:
    """Find the stacks that a plain depth is meant for.

    They are those trained at several depths, or else those with gates or LayerDrop, or the last.
    """
    stacks = deep_stacks(model)
    nested = {name: s for name, s in stacks.items() if s.gates and s.gates.trained_depths}
    thinned = {name: s for name, s in stacks.items() if s.gates or s.layerdrop > 0}
    return nested or thinned or dict([stacks.popitem()])


def depth_problems(name: str, stack: Stack, depth: int, flag: str) -> list[str]:
    layers = len(stack.layers)
    if not 1 <= depth <= layers:
        return [f"{flag} {depth}: the {name} has {layers} layers"]
    if depth < layers and stack.history is not None:
        return [
            f"{flag}: --residual dlcl feeds each {name} layer to all later ones, so none can go"
        ]
    return []


def needs_ranking(stack: Stack, depth: int) -> bool:
    """Tell whether training left no clue as to which `depth` layers to keep."""
    return stack.gates is None and not stack.layerdrop > 0 and depth < len(stack.layers)


def row_count(stack: Stack) -> int:
    """Count the rows of the masks in this module. A stack without gates has one, for all pairs."""
    return 1 if stack.gates is None else len(stack.gates.names)


def row_of(stack: Stack, pair: Pair) -> int | None:
    """Return the index of a pair's row. Under ``--gates-from language`` a pair may have none."""
    if stack.gates is None:
        return 0
    name = row_name(str(pair), stack.config.gates_by)
    return stack.gates.names.index(name) if name in stack.gates.names else None


@torch.no_grad()
def best_layers(
    stack: Stack, depths: Sequence[int], ranking: Sequence[int] | None = None
) -> Tensor:
    """Return a mask [rows, layers] that keeps so many layers in each row.

    They are the first of any `ranking`, or else those of the highest logits, or evenly spaced.
    """
    if ranking is not None:
        return as_mask([ranking[:depth] for depth in depths], len(stack.layers))
    if stack.gates is not None:
        rows = zip(stack.gates.logits().cpu(), depths, strict=True)
        return torch.stack([select_layers(logits, depth) for logits, depth in rows])
    layers = len(stack.layers)
    return as_mask(
        [[index * layers // depth for index in range(depth)] for depth in depths], layers
    )


def as_mask(rows: Sequence[Sequence[int]], layers: int) -> Tensor:
    """Turn the numbers of each row's layers into a mask. [rows, layers]"""
    return torch.tensor([[index in kept for index in range(layers)] for kept in rows])


def was_trained(stack: Stack, mask: Tensor) -> Tensor:
    """Tell for each row of `mask` whether training prepared the stack for those layers. [rows]"""
    gates, depths = stack.gates, mask.sum(1)
    if gates is None:
        return depths >= _least_usual_depth(stack)
    as_ranked = (mask == best_layers(stack, depths.tolist())).all(1)
    nested = as_ranked & torch.isin(depths, torch.tensor(gates.trained_depths, dtype=torch.long))
    return nested | (mask == _open_now(gates)).all(1)


def trained_depths(stack: Stack) -> list[int]:
    if stack.gates is None:
        return list(range(_least_usual_depth(stack), len(stack.layers) + 1))
    if stack.gates.by_sentence:
        return [stack.gates.depth] if stack.gates.depth else []
    return sorted({*stack.gates.trained_depths, *_open_now(stack.gates).sum(1).tolist()})


def warn_untrained(name: str, stack: Stack, mask: Tensor) -> None:
    asked = sorted(set(mask[~was_trained(stack, mask)].sum(1).tolist()))
    logger.warning(
        "the %s was never trained on these layers (depth %s; it was trained at %s), so it may do "
        "far worse; fairseq-ext tradeoff measures by how much",
        name,
        ", ".join(map(str, asked)),
        ", ".join(map(str, trained_depths(stack))),
    )


@torch.no_grad()
def apply_mask(stack: Stack, mask: Tensor) -> None:
    """Close the gates of the layers outside `mask`, or remove those layers if there are none."""
    gates = stack.gates
    if gates is None:
        keep_layers(stack, mask[0].nonzero()[:, 0].tolist())
    elif gates.soft_select:
        shut = _SHUT * gates.tau / gates.lr_scale
        for name, is_kept in zip(gates.names, mask.to(gates.phases.device), strict=True):
            gates.row(name).scaled_logits.masked_fill_(~is_kept, shut)
    else:
        gates.commit(mask)


def _least_usual_depth(stack: Stack) -> int:
    """LayerDrop runs this many layers on average, and prepares a stack less well for fewer."""
    return max(1, int((1 - stack.layerdrop) * len(stack.layers) + 1e-6))


@torch.no_grad()
def _open_now(gates: Gates) -> Tensor:
    return gates.inference_values().cpu() > 0
