"""Run code around the import of a module. Loaded at every start of Python, so it stays light."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

Run = Callable[[], ModuleType]
"""Calling it executes the watched module, and returns that module."""

_watchers: dict[str, list[Callable[[Run], None]]] = {}


def watch(name: str, watcher: Callable[[Run], None]) -> None:
    """Hand the import of module `name` to `watcher`, which must call its argument once."""
    if not _watchers:
        sys.meta_path.insert(0, _WatchingFinder())
    _watchers.setdefault(name, []).append(watcher)


class _WatchingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _watchers:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _WatchingLoader(spec)  # type: ignore[assignment]
                return spec
        return None


class _WatchingLoader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        # Libraries choose how to read a package's files by its loader's type.
        loader = module.__loader__ = self._spec.loader = self._loader

        def run(watchers: list[Callable[[Run], None]]) -> ModuleType:
            if watchers:
                watchers[-1](lambda: run(watchers[:-1]))
            else:
                loader.exec_module(module)
            return module

        run(_watchers[self._spec.name])
