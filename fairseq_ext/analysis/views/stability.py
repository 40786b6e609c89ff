"""How alike the masks of several seeds are, against random masks of the same depths."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairseq_ext.analysis.views.layers import RowUse, StackUse
from fairseq_ext.errors import refuse

ALL = "all"
SHUFFLES = 2000


@dataclass
class Stability:
    """The mean Hamming distance between two seeds' masks, and what chance would give."""

    distance: float
    random: float
    """Random masks that keep j and k of L layers are j + k - 2 j k / L apart, on average."""
    low: float
    high: float
    """95% of the shuffles have a distance from `low` to this."""
    agreement: float | None
    """This is 1 - distance / random. Masks that keep all layers, or none, have no such figure."""
    p_value: float
    """This share of the shuffles is at least as close as the seeds are."""


@dataclass
class StackStability:
    layers: int
    seeds: int
    trained_depths: list[int]
    """Distances are then sums over these nested depths, and shares are means over them."""
    kept: dict[str, list[float]]
    """For each row of gates, this share of the seeds keeps each layer."""
    rows: dict[str, Stability]
    overall: Stability
    """This is the mean over the rows."""


def describe_stability(seeds: Mapping[str, dict[str, StackUse]]) -> dict[str, StackStability]:
    """Compare what `describe_layers` gives for two or more models, which `seeds` names."""
    refuse("cannot compare these as seeds of one model", _differences(seeds))
    first = next(iter(seeds.values()))
    return {name: _of_stack([each[name] for each in seeds.values()]) for name in first}


def _differences(seeds: Mapping[str, dict[str, StackUse]]) -> Iterator[str]:
    if plain := [name for name, stacks in seeds.items() if not stacks]:
        yield from (f"{name} has no gates" for name in plain)
        return
    (first, expected), *others = ((name, _outline(stacks)) for name, stacks in seeds.items())
    for name, outline in others:
        if outline != expected:
            yield f"{name} has {outline}, but {first} has {expected}"


def _outline(stacks: dict[str, StackUse]) -> str:
    return " and ".join(
        f"{stack['layers']} gated {name} layers for {', '.join(sorted(stack['rows']))}"
        + f" at the depths {stack['trained_depths']}" * bool(stack["trained_depths"])
        for name, stack in stacks.items()
    )


def _masks(row: RowUse, depths: list[int]) -> np.ndarray:
    """Return the mask of each nested depth, or else the only one, as [depths, layers]."""
    places = np.argsort(row["ranking"])
    return np.array([places < depth for depth in depths] if depths else [row["mask"]], dtype=int)


def _distances(masks: np.ndarray) -> np.ndarray:
    """Map masks [seeds, rows, depths, layers] to the mean distance of two seeds, [rows + 1].

    The last is the mean over the rows. If c of S seeds keep a layer, c (S - c) couples differ.
    """
    seeds, keeping = len(masks), masks.sum(0)
    by_row = (keeping * (seeds - keeping)).sum((1, 2)) / (seeds * (seeds - 1) / 2)
    return np.append(by_row, by_row.mean())


def _of_stack(seeds: list[StackUse]) -> StackStability:
    names, depths, layers = list(seeds[0]["rows"]), seeds[0]["trained_depths"], seeds[0]["layers"]
    masks = np.array([[_masks(seed["rows"][name], depths) for name in names] for seed in seeds])
    couples = combinations(masks.sum(-1), 2)
    by_chance = np.mean([(j + k - 2 * j * k / layers).sum(-1) for j, k in couples], 0)
    # One shuffle serves all rows of a seed, since they share weights and are not independent.
    order = np.random.default_rng(0).permutation
    shuffled = np.array(
        [
            _distances(np.stack([seed[..., order(layers)] for seed in masks]))
            for _ in range(SHUFFLES)
        ]
    )
    columns = _distances(masks).tolist(), [*by_chance, by_chance.mean()], shuffled.T
    *rows, overall = map(_against_chance, *columns)
    return StackStability(
        layers=layers,
        seeds=len(seeds),
        trained_depths=depths,
        kept=dict(zip(names, masks.mean((0, 2)).tolist(), strict=True)),
        rows=dict(zip(names, rows, strict=True)),
        overall=overall,
    )


def _against_chance(distance: float, random: float, shuffled: np.ndarray) -> Stability:
    low, high = np.quantile(shuffled, [0.025, 0.975]).tolist()
    return Stability(
        distance=distance,
        random=float(random),
        low=low,
        high=high,
        agreement=float(1 - distance / random) if random else None,
        p_value=float((1 + (shuffled <= distance + 1e-9).sum()) / (1 + len(shuffled))),
    )
