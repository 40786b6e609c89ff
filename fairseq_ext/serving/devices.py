"""The names of devices and of number types, checked without waiting for torch to load."""

import re

from fairseq_ext.errors import UserError

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int8", "int8_float32", "int8_float16", "int8_bfloat16", "int16")
"""Only CTranslate2 computes in these."""
_SHORT = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def parse_device(device: object) -> tuple[str, int | None]:
    """Split ``cuda:1``, as text or as torch's device, into its kind and its number."""
    found = re.fullmatch(r"(cpu)|(cuda)(?::([0-9]+))?", str(device))
    if found is None:
        raise UserError(f"the device is cpu, cuda or cuda:N, not '{device}'")
    return found[1] or found[2], None if found[3] is None else int(found[3])


def require_gpu(index: int | None, count: int, library: str) -> None:
    if count == 0:
        raise UserError(f"{library} finds no GPU here; use the device cpu")
    if index is not None and index >= count:
        known = ", ".join(f"cuda:{each}" for each in range(count))
        raise UserError(f"{library} finds no cuda:{index} here, only {known}")


def parse_dtype(dtype: object) -> str | None:
    """Return the full name of a type, which may be given as ``fp16`` or as torch's own."""
    if dtype is None:
        return None
    name = str(dtype).removeprefix("torch.")
    name = _SHORT.get(name, name)
    if name not in FLOATS + INTEGERS:
        raise UserError(
            f"--dtype is one of {', '.join(FLOATS)}, or for a CTranslate2 export also "
            f"{', '.join(INTEGERS)}; not '{dtype}'"
        )
    return name
