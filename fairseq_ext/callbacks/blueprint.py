"""Typed access to the flags from which fairseq builds a model, and which its checkpoints store."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask

from fairseq_ext.models.config import STACKS
from fairseq_ext.models.flags import Flags, Section, declared_in, read_flags, values_of
from fairseq_ext.models.transformer import (
    DeepTransformer,
    architecture_of,
    flag_names,
    is_our_transformer,
)


@dataclass(frozen=True)
class StackShape:
    layers: int
    normalize_before: bool
    layerdrop: float
    layers_to_keep: str | None


@dataclass(frozen=True)
class Blueprint:
    """A model that is yet to be built. Whatever is written here reaches it and its checkpoints."""

    flags: Section
    stacks: tuple[str, ...] = STACKS
    """The task gives our Transformer these stacks."""

    @property
    def architecture(self) -> str | None:
        return architecture_of(self.flags)

    @property
    def is_our_transformer(self) -> bool:
        return self._has_parser and is_our_transformer(self.flags)

    @property
    def _has_parser(self) -> bool:
        """Other models are configured by a dataclass."""
        return isinstance(self.flags, Namespace)

    @property
    def values(self) -> Mapping[str, object]:
        """After a command line, these hold the whole run's flags, and not only the model's."""
        return values_of(self.flags)

    @property
    def names(self) -> list[str]:
        """The architecture takes the flags of these names."""
        return flag_names(str(self.architecture)) if self._has_parser else list(self.values)

    @property
    def given(self) -> list[str]:
        """The user gave the flags of these names, and no preset did."""
        return values_of(self.flags)["given_flags"]

    @property
    def given_for_stacks(self) -> list[str]:
        """Of those, these begin with the name of a stack."""
        return values_of(self.flags)["stack_flags"]

    @property
    def max_source_positions(self) -> int:
        return values_of(self.flags)["max_source_positions"]

    def forget_given(self) -> None:
        """A checkpoint has no use for those names."""
        delattr(self.flags, "given_flags")

    def conflicts(self, task: FairseqTask) -> Iterator[str]:
        """Yield why our Transformer cannot be built for `task`, whatever the callbacks say."""
        assert isinstance(self.flags, Namespace)
        return DeepTransformer.conflicts(self.flags, task)

    def stack(self, name: str) -> StackShape:
        values = values_of(self.flags)
        return StackShape(*(values[f"{name}_{each}"] for each in StackShape.__annotations__))

    def read(self, kind: type[Flags]) -> Flags:
        """Return a group of our Transformer's flags. Any other model gives their defaults."""
        return read_flags(kind, self.flags if self.is_our_transformer else None)

    def write(self, flags: FairseqDataclass) -> None:
        """Store a group of flags that `read` gave, with its changes."""
        self.update({each.name: getattr(flags, each.name) for each in declared_in(type(flags))})

    def update(self, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            setattr(self.flags, name, value)
