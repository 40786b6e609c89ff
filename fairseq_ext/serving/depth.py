"""Chooses the layers that a model translates with, and that an export keeps."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor, nn

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.methods.generated import parameters_in_use
from fairseq_ext.models.base import stacks_of
from fairseq_ext.nn.stack import Stack
from fairseq_ext.serving.engine import Footprint
from fairseq_ext.surgery.depths import (
    adjustable_stacks,
    apply_mask,
    as_mask,
    best_layers,
    deep_stacks,
    depth_problems,
    keep_mean_depth,
    needs_ranking,
    own_depth,
    row_count,
    row_of,
    warn_untrained,
    was_trained,
)
from fairseq_ext.surgery.layers import open_layers
from fairseq_ext.text.languages import Pair

Ranker = Callable[[str, int], Sequence[int]]
"""Given a stack's name and the fewest layers wanted, it lists the layers, the best first."""
CHOSEN_BY_SENTENCE = "under --gates-from input each sentence chooses its own decoder layers"


def set_depth(
    trained: TrainedModel,
    depth: int | Mapping[Pair, int] | None,
    by_stack: Mapping[str, int | None],
    pairs: list[Pair] | None = None,
    rank: Ranker | None = None,
) -> list[Pair]:
    """Have the model itself run at these depths; `depth` is for each stack that can be thinned.

    `rank` is asked about a stack that has neither gates nor LayerDrop. Return those of `pairs`, by
    default all, that were never trained so.
    """
    pairs = pairs or trained.description.pairs or [trained.description.any_pair()]
    stacks = deep_stacks(trained.model)
    adjustable = adjustable_stacks(trained.model)
    asked = {name: ("--depth", depth) for name in adjustable if depth is not None}
    asked |= {name: (f"--{name}-depth", k) for name, k in by_stack.items() if k is not None}
    wanted = {
        n: k if isinstance(k, Mapping) else dict.fromkeys(pairs, k) for n, (_, k) in asked.items()
    }
    for name in (name for name, (flag, _) in asked.items() if flag == "--depth"):
        wanted[name] = {p: own_depth(stacks[name], k) for p, k in wanted[name].items()}
    problems = [
        f"{flag}: this model has no {n}" for n, (flag, _) in asked.items() if n not in stacks
    ]
    for name in asked.keys() & stacks.keys():
        for layers in set(wanted[name].values()):
            problems += depth_problems(name, stacks[name], layers, asked[name][0])
        if len(set(wanted[name].values())) > 1 and not _can_differ_by_pair(trained, stacks[name]):
            problems.append(
                f"under --gates-from {trained.args.gates_from} the {name} has one depth for all "
                "pairs: give --depth"
            )
    refuse("cannot run at this depth", sorted(problems))

    untrained: set[Pair] = set()
    for name, depths in wanted.items():
        stack, least = stacks_of(trained.model)[name], min(depths.values())
        if stack.gates and stack.gates.by_sentence:
            untrained.update(() if keep_mean_depth(name, stack.gates, least) else pairs)
            trained.flags[f"{name}_target_layers"] = least
            continue
        ranking = None
        if needs_ranking(stack, least):
            if rank is None:
                raise UserError(f"the {name} was trained with neither gates nor LayerDrop")
            ranking = rank(name, least)
        if stack.gates is None and least < max(depths.values()):
            untrained.update(_keep_with_new_gates(trained, name, depths, ranking))
        else:
            by_row = _depths_by_row(stack, depths)
            untrained.update(_keep(trained, name, best_layers(stack, by_row, ranking), pairs))
    for gates in trained.gates.values():
        if not gates.soft_select:
            gates.commit()
    return sorted(untrained)


def keep_named_layers(
    trained: TrainedModel, by_stack: Mapping[str, Sequence[int]], pairs: list[Pair]
) -> list[Pair]:
    """Keep the same layers for every pair, and return the `pairs` that were never trained so."""
    stacks, untrained = deep_stacks(trained.model), []
    for name, kept in by_stack.items():
        layers = len(stacks[name].layers) if name in stacks else 0
        if not set(kept) <= set(range(layers)):
            raise UserError(
                f"cannot keep {name} layers {','.join(map(str, kept))}: "
                f"the {name} has {layers} layers, and they count from 0"
            )
        flag = "--keep-layers"
        if (gates := stacks[name].gates) and gates.by_sentence:
            raise UserError(f"{flag}: {CHOSEN_BY_SENTENCE}; --depth sets their mean number")
        refuse("cannot keep these layers", depth_problems(name, stacks[name], len(kept), flag))
        mask = as_mask([kept] * row_count(stacks[name]), layers)
        untrained += _keep(trained, name, mask, pairs)
    return untrained


def _can_differ_by_pair(trained: TrainedModel, stack: Stack) -> bool:
    """A stack without gates would be given some, and those are of a table."""
    return not stack.gates.by_sentence if stack.gates else trained.args.gates_from == "table"


def _depths_by_row(stack: Stack, depths: Mapping[Pair, int]) -> list[int]:
    """Pairs that share a row of gates get the greatest of their depths."""
    rows = range(row_count(stack))
    asked = [
        [depth for pair, depth in depths.items() if row_of(stack, pair) == row] for row in rows
    ]
    return [max(each or depths.values()) for each in asked]


def _keep_with_new_gates(
    trained: TrainedModel, name: str, depths: Mapping[Pair, int], ranking: Sequence[int] | None
) -> list[Pair]:
    """Pairs can differ in depth only through gates, so rebuild the model with some."""
    stack, rows = stacks_of(trained.model)[name], sorted(trained.description.pairs, key=str)
    mask = best_layers(stack, [depths.get(pair, max(depths.values())) for pair in rows], ranking)
    is_trained = was_trained(stack, mask)
    if not is_trained.all():
        warn_untrained(name, stack, mask)
    flags = {
        f"{name}_latent_layer": True,
        f"{name}_layerdrop": 0,
        "gates_by": "pair",
        "post_norm_gate": "layer",
    }
    gated = TrainedModel.build(trained.description, trained.flags | flags)
    gated.model.load_state_dict(gated.model.state_dict() | trained.model.state_dict())
    trained.task, trained.model, trained.args = gated.task, gated.model, gated.args
    gates = trained.gates[name]
    for row, kept in zip(gates.names, mask, strict=True):
        gates.row(row).scaled_logits.data.copy_(kept)  # so that the logits rank as the mask does
    gates.commit(mask)
    return [pair for pair in depths if not is_trained[rows.index(pair)]]


def _keep(trained: TrainedModel, name: str, mask: Tensor, pairs: list[Pair]) -> list[Pair]:
    stack = stacks_of(trained.model)[name]
    is_trained = was_trained(stack, mask)
    # A pair without a row has the index None, and so depends on all rows.
    if untrained := [pair for pair in pairs if not is_trained[row_of(stack, pair)].all()]:
        warn_untrained(name, stack, mask)
    apply_mask(stack, mask)
    setting = f"{name}_target_layers" if stack.gates else f"{name}_layers"
    trained.flags[setting] = int(mask.sum(1).max())
    return untrained


def footprint(model: nn.Module, pair: Pair) -> Footprint:
    """Measure any translation model. Generated weights count as the parameters that they need.

    Where each sentence chooses its layers, all count as parameters, and the depth is their mean.
    """

    def size(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    parameters, depths = parameters_in_use(model), {}
    for name, stack in stacks_of(model).items():
        if isinstance(stack, Stack):
            kept = open_layers(stack, pair)
            depths[name] = len(kept)
            if stack.gates and stack.gates.by_sentence:
                depths[name] = round(float(stack.gates.usage()[row_of(stack, pair)].sum()))
            parameters -= sum(size(layer) for i, layer in enumerate(stack.layers) if i not in kept)
        else:  # each of fairseq's architectures tells its depth in its own way
            depths[name] = getattr(stack, "num_layers", None) or len(getattr(stack, "layers", ()))
    return Footprint(depths=depths, parameters=parameters)
