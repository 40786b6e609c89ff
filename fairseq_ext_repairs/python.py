"""Repairs for what newer Pythons removed or forbade."""

import dataclasses
import pkgutil
import sys
import typing
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from fairseq_ext_repairs.hooks import Run


def hashable_defaults(run: Run) -> None:
    """Python 3.11 refuses an unhashable default, and fairseq and hydra 1.0 use configs as such.

    They stay defaults, and do not become factories, because fairseq reads ``field.default``.
    Both packages import omegaconf before they build a class. No other package's class is touched.
    """
    run()
    if sys.version_info < (3, 11):
        return
    process_class = dataclasses._process_class  # type: ignore[attr-defined]

    def tolerant(cls: type, *args: object, **kwargs: object) -> type:
        ours_to_mend = cls.__module__.partition(".")[0] in ("fairseq", "hydra")
        unhashable = _unhashable_default_types(cls) if ours_to_mend else set()
        for config in unhashable:
            config.__hash__ = object.__hash__
        try:
            return process_class(cls, *args, **kwargs)
        finally:
            for config in unhashable:
                config.__hash__ = None

    dataclasses._process_class = tolerant  # type: ignore[attr-defined]


def _unhashable_default_types(cls: type) -> set[Any]:
    defaults = (v.default if isinstance(v, dataclasses.Field) else v for v in vars(cls).values())
    return {type(d) for d in defaults if dataclasses.is_dataclass(d) and type(d).__hash__ is None}


def find_module(run: Run) -> None:
    """hydra 1.0 loads its plugins with ``find_module``, which Python 3.12 removed."""
    run()
    if sys.version_info < (3, 12) or not sys.modules["hydra"].__version__.startswith("1.0."):
        return
    finder = SimpleNamespace(find_module=lambda _: SimpleNamespace(load_module=import_module))

    def walk_packages(*args: Any, **kwargs: Any) -> Iterator[tuple[SimpleNamespace, str, bool]]:
        for found in pkgutil.walk_packages(*args, **kwargs):
            yield finder, found.name, found.ispkg

    vars(import_module("hydra.core.plugins"))["pkgutil"] = SimpleNamespace(
        walk_packages=walk_packages
    )


def typing_io(run: Run) -> None:
    """antlr4 4.8, which hydra 1.0 pins, imports ``typing.io``, which Python 3.13 removed."""
    if sys.version_info >= (3, 13):
        stand_in = ModuleType("typing.io")
        vars(stand_in).update(IO=typing.IO, TextIO=typing.TextIO, BinaryIO=typing.BinaryIO)
        sys.modules.setdefault("typing.io", stand_in)
    run()
