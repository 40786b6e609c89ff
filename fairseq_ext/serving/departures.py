"""Says what a model's own decoding settings are, and where CTranslate2 departs from them."""

from collections.abc import Iterator

from fairseq_ext.serving.decoding import Decoding
from fairseq_ext.text.own_search import OwnSearch


def describe_search(own: OwnSearch | None) -> str:
    """Name the settings with which a model decodes by default, as in ``beam 4, at most ...``."""
    search = Decoding().search_for(1, own)
    parts = ["greedy search" if search.beam == 1 else f"beam {search.beam}"]
    if search.sampling is not None:
        topk, topp, temperature = search.sampling
        parts = [f"sampling at temperature {temperature:g}"]
        parts += [f"top-k {topk}"] * bool(topk) + [f"top-p {topp}"] * bool(topp)
    if search.length_penalty != 1:
        parts.append(f"length penalty {search.length_penalty:g}")
    if search.min_length > 1:
        parts.append(f"at least {search.min_length} tokens")
    if own is not None and own["max_length"] is not None:
        parts.append(f"at most {search.max_length} tokens")
    if search.no_repeat_ngram_size:
        parts.append(f"no {search.no_repeat_ngram_size}-gram twice")
    if search.repetition_penalty != 1:
        parts.append(f"repetition penalty {search.repetition_penalty:g}")
    if search.rules and (search.rules["forbidden"] or search.rules["forbidden_first"]):
        parts.append("some words forbidden")
    return ", ".join(parts)


def ctranslate2_departures(own: OwnSearch | None) -> list[str]:
    """Return a sentence that names the settings that CTranslate2 cannot follow exactly, if any."""
    reasons = list(_reasons(own)) if own is not None else []
    if not reasons:
        return []
    return [f"CTranslate2 may choose other text than the original does: {'; '.join(reasons)}."]


def _reasons(own: OwnSearch) -> Iterator[str]:
    rules, has_beam = own["rules"], own["beam"] > 1
    if rules["forbidden_first"]:
        yield "it has no begin_suppress_tokens"
    if has_beam and rules["early_stopping"] is not True:
        yield f"it ends a beam search as early_stopping=True does, not {rules['early_stopping']}"
    if own["repetition_penalty"] != 1:
        yield "its repetition_penalty spares the decoder's start, and acts on logits in a beam too"
    if own["no_repeat_ngram_size"] == 1:  # no longer n-gram that holds the start can come again
        yield "its no_repeat_ngram_size leaves the decoder's start out"
    forbids = own["no_repeat_ngram_size"] or own["min_length"] or rules["forbidden"]
    if has_beam and forbids and not rules["renormalises"]:
        yield "it renormalises after forbidding a token, as renormalize_logits=True does"
