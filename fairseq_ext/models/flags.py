"""Declares flags as dataclass fields with their rules, and reads fairseq's values into them."""

import operator
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields
from enum import Enum
from typing import Any, TypeAlias, TypeVar, cast

from fairseq.dataclass import FairseqDataclass
from omegaconf import DictConfig, OmegaConf

Flags = TypeVar("Flags", bound=FairseqDataclass)
Section: TypeAlias = Namespace | Mapping[str, Any] | FairseqDataclass
"""A part of the configuration, in any of the forms in which fairseq hands it over."""


@dataclass(frozen=True)
class Rules:
    """What the value of a flag must satisfy. None, which stands for "not given", always does."""

    choices: Collection[str] | None = None
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    needs: str | None = None
    """Without the flag of this name, any value but the default would be ignored in silence."""
    may_change: bool = False
    """A flag of the model may differ from the checkpoint's that is resumed only if this is set."""


def option(default: Any, text: str, **rules: Any) -> Any:
    """Declare a flag with its default, its help text, and any of the fields of `Rules`."""
    return field(default=default, metadata={"help": text, "rules": Rules(**rules)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def rules_of(declared: Field[Any]) -> Rules:
    return declared.metadata.get("rules", Rules())


def declared_in(kind: type[FairseqDataclass]) -> list[Field[Any]]:
    return [each for each in fields(kind) if each.name != "_name"]


def values_of(section: Section | None) -> Mapping[str, Any]:
    if isinstance(section, DictConfig):  # which would raise for a key that it lacks
        return cast(dict[str, Any], OmegaConf.to_container(section, resolve=True, enum_to_str=True))
    return section if isinstance(section, Mapping) else {} if section is None else vars(section)


def read_flags(kind: type[Flags], *sections: Section | None) -> Flags:
    """Fill the dataclass `kind` from the `sections`, of which a later one overrides an earlier."""
    found = {
        each.name: values[each.name]
        for values in map(values_of, sections)
        for each in declared_in(kind)
        if each.name in values
    }
    return kind(**{name: v.value if isinstance(v, Enum) else v for name, v in found.items()})


def broken_rules(flags: FairseqDataclass) -> Iterator[str]:
    values = vars(flags)
    for each in declared_in(type(flags)):
        rules, value, name = rules_of(each), values[each.name], flag(each.name)
        if value is None:
            continue
        if rules.choices is not None and value not in rules.choices:
            yield f"{name} is one of {', '.join(rules.choices)}, not {value}"
        for words, bound, holds in (
            ("above", rules.above, operator.gt),
            ("at least", rules.at_least, operator.ge),
            ("below", rules.below, operator.lt),
            ("at most", rules.at_most, operator.le),
        ):
            if bound is not None and not holds(value, bound):
                yield f"{name} must be {words} {bound}"
        if rules.needs and not values[rules.needs] and value != each.default:
            yield f"{name} needs {flag(rules.needs)}"
