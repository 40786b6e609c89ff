"""Which part of a model a parameter belongs to, going by its name."""

import re

_IN_A_LIST = re.compile(r"(.*?\.?(?:layers\.)\d+|\d+)\.")
_SUBLAYERS = {
    "self_attn": "self_attn",
    "encoder_attn": "encoder_attn",
    "fc1": "ffn",
    "fc2": "ffn",
    "final_layer_norm": "ffn",
    "activation_shift": "ffn",
}


def layer_of(parameter: str) -> str:
    """Name a parameter's layer, such as ``decoder.layers.3``, or else its module."""
    if found := _IN_A_LIST.match(parameter):
        return found[1]
    parts = parameter.split(".")
    return ".".join(parts[: min(2, len(parts) - 1)] or parts)


def sublayer_of(parameter: str) -> str:
    """Name a parameter's branch, such as ``decoder.layers.3.ffn``, or else its layer."""
    layer = layer_of(parameter)
    rest = parameter[len(layer) + 1 :]
    return next(
        (f"{layer}.{name}" for start, name in _SUBLAYERS.items() if rest.startswith(start)), layer
    )


def natural_order(name: str) -> tuple[bool, list[str]]:
    """Return a sort key that puts the encoder first, and layer 10 after layer 9."""
    return not name.startswith("encoder"), [
        part.zfill(9) if part.isdigit() else part for part in name.split(".")
    ]
