"""The metrics, as sacreBLEU computes them."""

from typing import Any

from sacrebleu.metrics import BLEU, CHRF


def make_metric(name: str) -> Any:
    if name == "tokenised_bleu":  # as Moses's multi-bleu.perl, which the papers used
        return BLEU(tokenize="none", smooth_method="none", force=True)
    return BLEU() if name == "bleu" else CHRF()
