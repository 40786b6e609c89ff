"""Which part of a model a parameter belongs to, going by its name."""

import re

_IN_A_LIST = re.compile(r"(.*?\.?(?:layers\.)\d+|\d+)\.")


def layer_of(parameter: str) -> str:
    """``decoder.layers.3`` for all of that layer; else the module, as in ``encoder.layer_norm``."""
    if found := _IN_A_LIST.match(parameter):
        return found[1]
    parts = parameter.split(".")
    return ".".join(parts[: min(2, len(parts) - 1)] or parts)
