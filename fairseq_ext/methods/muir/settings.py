"""The shape of a pool, and the plan of its search."""

from dataclasses import dataclass

MODES = ("search", "hierarchical", "classical", "adapters")
SELECTIONS = ("learned", "random")


@dataclass(frozen=True)
class Sharing:
    """A stored pool must be rebuilt with the same settings of this kind."""

    block: tuple[int, int] = (16, 16)
    """A block has m outputs and n inputs."""
    context: int = 4
    mode: str = "search"
    challengers: int = 1
    adapter_rank: int = 4
    lr_scale: float = 1.0
    """The modules move so many times faster than the optimiser's rate."""
    rows: tuple[str, ...] = ("",)
    """Each row, such as a language, has its own contexts."""
    copies: tuple[str, ...] = ("",)
    """Each copy, such as a pair that is learned later, has its own locations for every weight."""

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"the mode is one of {', '.join(MODES)}, not {self.mode}")

    @property
    def has_contexts(self) -> bool:
        return self.mode in ("search", "hierarchical")


@dataclass(frozen=True)
class Plan:
    """The plan of a search gives its times in updates."""

    warmup: int = 0
    generation: int = 100
    stop: int = 2**40
    fraction: float = 0.5
    """This share of the locations is challenged in each generation."""
    fresh: float = 1e-4
    """With this chance a challenger is a free slot, drawn afresh."""
    challenger_mass: float | None = None
    """A location's challengers start with this share together, or else each as the incumbent."""
    rate: float = 0.1
    selection: str = "learned"
    seed: int = 1
    kept: int = 0
    """So many of the first locations are never challenged, though their modules challenge."""

    def __post_init__(self) -> None:
        if self.selection not in SELECTIONS:
            raise ValueError(f"the selection is learned or random, not {self.selection}")
