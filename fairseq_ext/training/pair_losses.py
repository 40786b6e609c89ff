"""Each pair's own loss in validation, logged in bits a token as ``nll_loss_en-es``."""

import math
from collections.abc import Callable
from typing import Any

from fairseq import metrics
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_ext.callbacks.meters import Log, total
from fairseq_ext.data.batch import Batch
from fairseq_ext.methods.labels import Labels
from fairseq_ext.text.languages import Pair


def measure(task: FairseqTask, sample: Batch, whole: Log, step: Callable[[Batch], Log]) -> Log:
    """`whole` is the criterion's log of `sample`. Workers must log the same keys, so zeros too.

    Validation is sorted by pair, so few batches need a further pass.
    """
    found: Log = {}
    real = sample["target"] != task.target_dictionary.pad()
    for pair in task.pairs:
        rows = [row for row, name in enumerate(sample["pairs"]) if name == str(pair)]
        tokens = int(real[rows].sum())
        own: Log = {"loss": 0.0}
        if len(rows) == len(real):
            own = whole
        elif tokens:
            own = step(_select(sample, rows) | {"ntokens": tokens, "nsentences": len(rows)})
        loss_key, tokens_key = _keys(pair)
        found[loss_key], found[tokens_key] = float(own.get("nll_loss", own["loss"])), tokens
    return found


def log(task: FairseqTask, logging_outputs: list[Log]) -> None:
    for pair in task.pairs:
        loss, tokens = (float(total(logging_outputs, k)) for k in _keys(pair))
        if tokens:
            name = f"nll_loss_{pair.label}"
            metrics.log_scalar(name, loss / tokens / math.log(2), tokens, priority=24, round=3)


def _keys(pair: Pair) -> tuple[str, str]:
    return f"_loss_{pair}", f"_tokens_{pair}"


def _select(content: Any, rows: list[int]) -> Any:
    if isinstance(content, dict):
        return {key: _select(value, rows) for key, value in content.items()}
    if isinstance(content, Labels):
        return content[rows]
    if isinstance(content, list):
        return [content[row] for row in rows]
    return content[rows] if isinstance(content, Tensor) and content.dim() else content
