"""Chooses the student's shape: the gentlest cut that is measured to be fast enough."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import ceil

from fairseq_ext.errors import UserError
from fairseq_ext.formats.shrunk import Shape

MARGIN = 1.1
"""A shape must be so much faster than asked, as no two timings are quite the same."""
LEAST_SHARE, MOST_SHARE = 0.2, 0.6


def narrower_beams(whole: Shape) -> list[Shape]:
    """List the shapes that cut nothing from the model, and so may need no training."""
    beams = sorted({beam for beam in (whole.beam, 2, 1) if beam <= whole.beam}, reverse=True)
    return [Shape(whole.encoder, whole.decoder, beam) for beam in beams]


def ladders(whole: Shape, trims: bool, depths: Sequence[int] = ()) -> list[list[Shape]]:
    """List greedy shapes in two orders of cutting; in each, a shape is within the one before it.

    Words go first, and then decoder layers: down to half in one order, and to two in the other.
    Then the encoder loses up to half of its layers, and last both lose the rest. `depths` name the
    only decoder depths that are allowed, and leave the encoder whole.
    """

    def by_way_of(decoder: int) -> list[tuple[int, int]]:
        half = ceil(whole.encoder / 2)
        layers = [(whole.encoder, depth) for depth in range(whole.decoder, decoder, -1)]
        layers += [(depth, decoder) for depth in range(whole.encoder, half, -1)]
        layers += [(half, depth) for depth in range(decoder, 1, -1)]
        return layers + [(depth, 1) for depth in range(half, 0, -1)]

    least = min(2, whole.decoder)
    orders = [by_way_of(each) for each in (max(ceil(whole.decoder / 2), least), least)]
    if depths:
        orders = [[(whole.encoder, depth) for depth in sorted(set(depths), reverse=True)]]
    return [[Shape(*layers, 1, trims) for layers in order] for order in orders]


def gentlest(shapes: Sequence[Shape], speedup_of: Callable[[Shape], float], wanted: float) -> Shape:
    """Bisect for the first shape that is fast enough. If none is, take the fastest one timed."""
    timed: dict[Shape, float] = {}

    def is_enough(shape: Shape) -> bool:
        timed[shape] = speedup_of(shape)
        return timed[shape] >= wanted * MARGIN

    place = bisect_left(shapes, True, key=is_enough)
    if place < len(shapes):
        return shapes[place]
    if shapes[0] not in timed:  # it may be that cutting gains nothing at all
        is_enough(shapes[0])
    return max(timed, key=timed.__getitem__)


def read_depths(given: Sequence[str], layers: int) -> list[int]:
    """Turn values such as ``2`` and ``50%`` into numbers of layers."""
    depths = [
        max(1, round(layers * int(each[:-1]) / 100)) if each.endswith("%") else int(each)
        for each in given
    ]
    if depths and max(depths) > layers:
        raise UserError(f"--depths {max(depths)}: the decoder has {layers} layers")
    return depths


def teaching_share(teaching: float, training: float) -> float:
    """Return the share of the time that teaching may take, given each one's seconds a sentence.

    `training` is timed on the whole model. One pass of that takes as long as about three of a
    student, which after so many gains more from new sentences than from the old ones.
    """
    return min(max(teaching / (teaching + training), LEAST_SHARE), MOST_SHARE)
