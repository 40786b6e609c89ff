"""A table of named things that other packages may add to."""

from collections.abc import Callable
from typing import TypeVar

Entry = TypeVar("Entry")


class Registry(dict[str, Entry]):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def register(self, name: str) -> Callable[[Entry], Entry]:
        """Return a decorator that enters its argument under `name`, which must be free."""

        def enter(entry: Entry) -> Entry:
            if name in self:
                raise ValueError(f"there is already a {self.kind} called {name}")
            self[name] = entry
            return entry

        return enter
