"""The shape of a pool, and the plan of its search."""

from dataclasses import dataclass

MODES = ("search", "hierarchical", "classical", "adapters")
SELECTIONS = ("learned", "random")


@dataclass(frozen=True)
class Sharing:
    """What a stored pool must be rebuilt with."""

    block: tuple[int, int] = (16, 16)
    """m outputs by n inputs."""
    context: int = 4
    mode: str = "search"
    challengers: int = 1
    adapter_rank: int = 4
    lr_scale: float = 1.0
    """The modules move so many times faster than the optimiser's rate."""
    rows: tuple[str, ...] = ("",)
    """Each row, such as a language, has its own contexts."""

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"the mode is one of {', '.join(MODES)}, not {self.mode}")

    @property
    def has_contexts(self) -> bool:
        return self.mode in ("search", "hierarchical")


@dataclass(frozen=True)
class Plan:
    """Times are in updates."""

    warmup: int = 0
    generation: int = 100
    stop: int = 2**40
    fraction: float = 0.5
    """Of the locations, challenged in each generation."""
    fresh: float = 1e-4
    """The chance that a challenger is a free slot, drawn afresh."""
    challenger_mass: float | None = None
    """What a location's challengers start with together; by default each equals the incumbent."""
    rate: float = 0.1
    selection: str = "learned"
    seed: int = 1

    def __post_init__(self) -> None:
        if self.selection not in SELECTIONS:
            raise ValueError(f"the selection is learned or random, not {self.selection}")
