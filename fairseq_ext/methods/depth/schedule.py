"""When gates turn hard, when their regularisers arrive, and when they are fixed."""

from typing import NamedTuple

NEVER = 2**40


class Schedule(NamedTuple):
    """Gates are soft before update `soft_update`, and a fixed mask from `commit_update`."""

    soft_update: int = 0
    anneal_updates: int = 0
    commit_update: int = NEVER

    @classmethod
    def for_run(cls, max_update: int) -> "Schedule":
        return cls(max_update // 10, max_update // 5, max_update * 3 // 5)

    def is_hard(self, update: int) -> bool:
        return update >= self.soft_update

    def ramp(self, update: int) -> float:
        """Return clip((update - soft_update) / anneal_updates, 0, 1), or a step if that is 0."""
        elapsed = update - self.soft_update
        if elapsed >= self.anneal_updates:
            return 1.0
        return elapsed / self.anneal_updates if elapsed > 0 else 0.0
