"""Gates, and even weights, can come in rows: one for each pair, or for each language."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from fairseq_ext.methods.labels import Labels


def row_name(pair: str, gates_by: str) -> str:
    """Name a pair's row: ``en-es``, or ``en-*`` or ``*-es`` where rows belong to languages."""
    source, target = pair.split("-")
    return {"pair": pair, "source": f"{source}-*", "target": f"*-{target}"}[gates_by]


def row_names(pairs: Sequence[str], gates_by: str) -> Labels:
    return Labels.of(pairs).renamed(partial(row_name, gates_by=gates_by))


class RowsOfWeights(Protocol):
    """Gives the layers of a stack other weights for each row. The stack runs row by row."""

    def rows(self, pairs: Sequence[str]) -> Labels:
        """Name the row of each sentence, given its pair."""

    def select(self, row: str) -> None:
        """Put the weights of `row` into the layers."""
