"""What ``teach`` reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Taught:
    engine: str
    beam: int
    kept: dict[str, dict[str, int]]
    """The sentences of the data-bin, by pair and then by split."""
    dropped: dict[str, int]
    """How many lines were dropped for each reason."""
    files: list[str]
    unused: list[str]
    without_references: list[str]
    """In these held-out splits, such as ``valid en-de``, the targets are the teacher's."""
