"""A tiny CTranslate2 model that finds out whether int8 products overflow in this process.

On x86 without VNNI, the fast instruction for int8 (``vpmaddubsw``) adds two products in 16 bits,
and clips the sum: 255 * 127 + 255 * 127 becomes 32,767. Whether CTranslate2 uses it depends on the
processor, on its build and on variables that it reads only once, so it is tried and not guessed.

The model answers `QUESTION` with the compute type to use. The logit of ``default`` is a sum of the
largest products that int8 has, and that of ``float32`` is a constant just below their true sum.
"""

import json
import struct
from pathlib import Path

import numpy as np

CHECK_FOLDER = "int8-check"
"""An int8 export has the model in this subfolder, for the program on its card."""
QUESTION = "<s>"
_WORDS = ["<unk>", QUESTION, "</s>", "default", "float32"]
_WIDTH = 16


def check_files() -> dict[str, bytes]:
    """Return the model's files. CTranslate2's own writer of them would import torch."""
    variables = _variables()
    header = struct.pack("=I", 6) + _string("TransformerDecoderSpec") + struct.pack("=I", 8)
    body = b"".join(_variable(f"decoder/{name}", array) for name, array in variables.items())
    no_aliases = struct.pack("=I", 0)
    symbols = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return {
        "model.bin": header + struct.pack("=I", len(variables)) + body + no_aliases,
        "vocabulary.json": json.dumps(_WORDS).encode(),
        "config.json": json.dumps(symbols).encode(),
    }


def write_check(export: Path) -> None:
    (export / CHECK_FOLDER).mkdir(exist_ok=True)
    for name, content in check_files().items():
        (export / CHECK_FOLDER / name).write_bytes(content)


def _variables() -> dict[str, np.ndarray]:
    """Return a decoder whose one layer does nothing, and whose last norm gives all ones."""
    variables = {"num_heads": np.array(1, np.int16)}
    for norm in ("layer_0/self_attention/layer_norm", "layer_0/ffn/layer_norm", "layer_norm"):
        variables[f"{norm}/gamma"] = np.zeros(_WIDTH, np.float32)
        variables[f"{norm}/beta"] = np.ones(_WIDTH, np.float32)
    for linear, rows in {
        "embeddings": len(_WORDS),
        "layer_0/self_attention/linear_0": 3 * _WIDTH,
        "layer_0/self_attention/linear_1": _WIDTH,
        "layer_0/ffn/linear_0": _WIDTH,
        "layer_0/ffn/linear_1": _WIDTH,
        "projection": len(_WORDS),
    }.items():
        variables[f"{linear}/weight"] = np.zeros((rows, _WIDTH), np.int8)
        variables[f"{linear}/weight_scale"] = np.full(rows, 127, np.float32)
    variables["projection/weight"][_WORDS.index("default")] = 127
    variables["projection/bias"] = np.zeros(len(_WORDS), np.float32)
    variables["projection/bias"][_WORDS.index("float32")] = _WIDTH - 0.5
    return variables


def _variable(name: str, array: np.ndarray) -> bytes:
    kind = ("float32", "int8", "int16").index(array.dtype.name)
    layout = struct.pack(f"=B{array.ndim}IBI", array.ndim, *array.shape, kind, array.nbytes)
    return _string(name) + layout + array.tobytes()


def _string(text: str) -> bytes:
    return struct.pack("=H", len(text) + 1) + text.encode() + b"\0"
