"""Real models, converted and exported again, against their originals in transformers.

    python -m benchmarks.parity [MODEL ...]

It downloads the models. Peak memory is that of the whole ``convert`` process, over the size of the
weights.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
import transformers

import fairseq_ext
from benchmarks.common import print_machine, print_markdown
from fairseq_ext.checkpoints.finding import open_model
from fairseq_ext.formats.description import UNNAMED
from fairseq_ext.formats.exported import read_export
from fairseq_ext.pretrained.rows import our_rows
from fairseq_ext.serving.decoding import Decoding
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.subwords import WORD_START, join_tokens, open_subwords

MODELS = (
    "google-t5/t5-small",
    "google/flan-t5-small",
    "facebook/bart-large-cnn",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
)
TEXTS = (
    "The old bridge was closed on Monday after engineers found cracks in two of its pillars. "
    "The council said that repairs would take 14 months and cost about £3.2 million.",
    "Zoë's café in São Paulo sells crêpes, 寿司 and “real” coffee; it doesn't open on Sundays.",
    "Rain is expected across the north tonight, with gusts of up to 80 km/h along the coast.",
)
_SUMMARY, _STEPS = "Repairs will take over a year.", 30
_PAIR, _GERMAN = Pair("en", "de"), "Die Reparaturen werden über ein Jahr dauern."


class Output(NamedTuple):
    """What a model makes of one text."""

    ids: list[int]
    scores: torch.Tensor
    text: str


def _masked(ids: list[int], mask: int, logits_of: Callable[[torch.Tensor], Any]) -> Output:
    """Hide every fourth token, and score all tokens. The text is the ids that are predicted."""
    tokens = torch.tensor([ids])
    hidden = tokens.clone()
    hidden[0, 2:-1:4] = mask
    log_probs = logits_of(hidden)[0].log_softmax(-1)
    return Output(ids, log_probs[0, range(len(ids)), ids], str(log_probs.argmax(-1).tolist()))


def in_transformers(source: str, is_masked: bool) -> list[Output]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    encoded = [tokenizer(text).input_ids for text in TEXTS]
    if is_masked:
        model = transformers.AutoModelForMaskedLM.from_pretrained(source)
        return [_masked(ids, tokenizer.mask_token_id, model) for ids in encoded]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(source)
    if model.config.model_type == "t5":
        return _t5_in_transformers(model, tokenizer)
    labels, outputs = torch.tensor([tokenizer(_SUMMARY).input_ids]), []
    for ids in encoded:
        log_probs = model(torch.tensor([ids]), labels=labels).logits.log_softmax(-1)
        (greedy,) = model.generate(
            torch.tensor([ids]),
            num_beams=1,
            min_length=0,
            no_repeat_ngram_size=0,
            forced_eos_token_id=None,
            max_new_tokens=_STEPS + 1,
        )
        scores = log_probs.gather(-1, labels[..., None]).flatten()[1:]
        outputs.append(Output(ids, scores, str(tokenizer.decode(greedy, True)).strip()))
    return outputs


def _t5_in_transformers(model: Any, tokenizer: Any) -> list[Output]:
    """Translate with the task's own search, which an export has as its default."""
    tasks = getattr(model.config, "task_specific_params", None) or {}
    search = dict(tasks.get("translation_en_to_de", {}))
    prefix = search.pop("prefix", "translate English to German: ")
    labels, outputs = torch.tensor([tokenizer(_GERMAN).input_ids]), []
    for text in TEXTS:
        ids = tokenizer(prefix + text, return_tensors="pt").input_ids
        scores = model(ids, labels=labels).logits.log_softmax(-1).gather(-1, labels[..., None])
        pieces = tokenizer.convert_ids_to_tokens(model.generate(ids, **search)[0, 1:-1].tolist())
        outputs.append(Output(ids[0].tolist(), scores.flatten(), join_tokens(pieces, WORD_START)))
    return outputs


def _t5_in_ours(folder: Path) -> list[Output]:
    """The text is split as typed, since `translate` would give unknown characters plain forms."""
    translator = fairseq_ext.load(folder, "cpu", verbatim=True)
    engine, own = translator.engine, translator.engine.description
    splitter, symbols = open_subwords(own.subword_model or b""), own.symbols("encoder")
    ids = {symbols[row]: theirs for theirs, row in enumerate(our_rows(own, "encoder"))}
    pieces = splitter.split_all(list(TEXTS))
    framed = ([*own.source_opening(_PAIR), *each, "</s>"] for each in pieces)
    encoded = [[ids.get(token, ids["<unk>"]) for token in each] for each in framed]
    scores = engine.score(pieces, [splitter.split(_GERMAN)] * len(TEXTS), _PAIR)
    found = engine.decode(pieces, _PAIR, Decoding().search_for(1, own.search))
    texts = [join_tokens(best[0], WORD_START) for best, *_ in found]
    return list(map(Output, encoded, map(torch.tensor, scores), texts))


def in_ours(folder: Path, is_masked: bool) -> list[Output]:
    trained = open_model(folder)
    if (framing := trained.description.framing) and "prefixes" in framing:
        return _t5_in_ours(folder)
    words, splitter = (
        trained.task.source_dictionary,
        open_subwords(trained.description.subword_model or b""),
    )
    pieces = splitter.split_all(list(TEXTS))
    encoded = [[words.index(token) for token in ("<s>", *each, "</s>")] for each in pieces]
    if is_masked:
        return [_masked(ids, words.index("<mask>"), trained.model) for ids in encoded]
    translator = fairseq_ext.load(folder, "cpu", verbatim=True)
    scores = translator.engine.score(pieces, [splitter.split(_SUMMARY)] * len(TEXTS), UNNAMED)
    texts = translator.translate(TEXTS, beam=1, min_len=1, max_len_b=_STEPS, no_repeat_ngram_size=0)
    return list(map(Output, encoded, map(torch.tensor, scores), texts))


def _compare(expected: list[Output], actual: list[Output]) -> list[str]:
    both = list(zip(expected, actual, strict=True))
    return [
        f"{sum(a.ids == b.ids for a, b in both)} of {len(both)}",
        f"{max((a.scores - b.scores).abs().max() for a, b in both):.1e}",
        f"{sum(a.text == b.text for a, b in both)} of {len(both)}",
    ]


def _peak_bytes(*arguments: object) -> int:
    command = [sys.executable, "-m", "fairseq_ext", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_maxrss * 1024


@torch.no_grad()
def main() -> None:
    print_machine()
    rows = []
    with TemporaryDirectory() as work:
        names = sys.argv[1:] or MODELS
        ours, back = ([Path(work, f"{kind}{n}") for n in range(len(names))] for kind in "ab")
        # First, while this process is small: a child starts out with its parent's peak.
        peaks = [
            _peak_bytes("convert", name, "--out", out)
            for name, out in zip(names, ours, strict=True)
        ]
        for name, converted, exported, peak in zip(names, ours, back, peaks, strict=True):
            _peak_bytes("export", converted, "--format", "huggingface", "--out", exported)
            manifest = read_export(converted)
            is_masked = manifest is not None and manifest.get("task") == "ext_masked_lm"
            size = sum(path.stat().st_size for path in exported.glob("*.safetensors"))
            expected = in_transformers(name, is_masked)
            memory = f"{peak / size:.2f} times {size / 1e6:,.0f} MB"
            rows.append([name, "in", *_compare(expected, in_ours(converted, is_masked)), memory])
            returned = in_transformers(str(exported), is_masked)
            rows.append([name, "back out", *_compare(expected, returned), ""])
    print_markdown(
        ["Model", "", "Same ids", "Largest gap, nats", "Same output", "Peak memory"], rows
    )


if __name__ == "__main__":
    main()
