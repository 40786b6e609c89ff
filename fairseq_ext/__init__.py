"""A fairseq plugin for deep multilingual Transformers: pass ``--user-dir fairseq_ext``."""

from __future__ import annotations

import sys
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING

from fairseq_ext.errors import UserError
from fairseq_ext.lazy import submodule
from fairseq_ext.version import __version__
from fairseq_ext_repairs import install
from fairseq_ext_repairs.hooks import Run, watch

if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch

    from fairseq_ext.serving.translator import TargetScore, Translation, Translator
    from fairseq_ext.text.pipeline.glossary import Terms

__all__ = ["TargetScore", "Translation", "Translator", "UserError", "__version__", "load"]


def load(
    model: str | PathLike[str] | Sequence[str | PathLike[str]],
    device: str | None = None,
    subword_model: str | PathLike[str] | None = None,
    depth: int | None = None,
    dtype: str | torch.dtype | None = None,
    threads: int | None = None,
    verbatim: bool = False,
    glossary: Terms | None = None,
) -> Translator:
    """Open a checkpoint, a run folder or an exported folder, or a list of them as an ensemble.

    `device` is ``cpu``, ``cuda`` or ``cuda:N``; the default is a GPU where there is one.
    `subword_model` is the SentencePiece model or the BPE codes of a model that was trained on its
    user's own subwords. `depth` is the number of layers to run, and `dtype` the type to compute in,
    such as ``float16``, both as for ``fairseq-ext translate``. `threads` is the number of CPU
    threads for this model alone; the default is ``OMP_NUM_THREADS``, or else the cores at hand.

    With `verbatim` the model gets each line as it is. `glossary` fixes the translations of terms:
    it is a dict, or a file with a term, a tab and its translation on each line.
    """
    from fairseq_ext.serving.loading import load_translator
    from fairseq_ext.text.pipeline.glossary import read_terms

    return load_translator(
        model,
        device,
        subword_model=subword_model,
        depth=depth,
        dtype=dtype,
        threads=threads,
        verbatim=verbatim,
        terms=read_terms(glossary),
    )


def __getattr__(name: str) -> object:
    if name in ("TargetScore", "Translation", "Translator"):
        return getattr(import_module("fairseq_ext.serving.translator"), name)
    return submodule(__name__, name)


def _register_after(import_fairseq: Run) -> None:
    import_fairseq()
    import_module("fairseq_ext.plugin")


# Register as soon as both packages are loaded, in either order, so that the
# methods and the command line's help never pay for importing fairseq.
install()
if "fairseq" in sys.modules:
    import_module("fairseq_ext.plugin")
else:
    watch("fairseq", _register_after)
