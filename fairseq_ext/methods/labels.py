"""A name for each sentence of a batch, such as its pair, kept as integer ids on the host."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


class Labels(Sequence[str]):
    """Reads as a list of strings: sentence i has the name `names[ids[i]]`.

    Work on names is done once for each distinct name, and fairseq, which moves the tensors of a
    batch to the device, leaves it where it is.
    """

    def __init__(self, names: Sequence[str], ids: np.ndarray) -> None:
        used, self.ids = np.unique(ids, return_inverse=True)
        self.names = tuple(names[index] for index in used)

    @classmethod
    def of(cls, given: Sequence[str]) -> "Labels":
        if isinstance(given, Labels):
            return given
        ids = {name: index for index, name in enumerate(dict.fromkeys(given))}
        return cls(list(ids), np.array([ids[name] for name in given], dtype=np.int64))

    def renamed(self, rename: Callable[[str], str]) -> "Labels":
        """Rename each label. Sentences whose new names are equal get the same id."""
        merged = Labels.of([rename(name) for name in self.names])
        return Labels(merged.names, merged.ids[self.ids])

    def positions_in(self, known: Sequence[str]) -> np.ndarray:
        """Return the position of each sentence's name among the `known`, as [sentences]."""
        return np.array([known.index(name) for name in self.names], dtype=np.int64)[self.ids]

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[str]:
        return (self.names[index] for index in self.ids.tolist())

    def __getitem__(self, index: Any) -> Any:
        """A number gives a name; a slice or a list of numbers gives those sentences' labels."""
        ids = self.ids[index]
        return Labels(self.names, ids) if ids.ndim else self.names[ids]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels | list) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(list(self))
