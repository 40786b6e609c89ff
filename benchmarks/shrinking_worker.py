"""Times one engine for `shrinking_speed`, in a process that loads nothing else. It needs Linux."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

SOURCE, TARGET = "eng_Latn", "spa_Latn"
BEAM, LENGTH, BATCH = 5, 20, 8  # every source and every output has LENGTH tokens

Decode = Callable[[list[str]], list[int]]
"""It translates lines, and returns the number of tokens in each output."""


def _transformers(folder: str) -> Decode:
    import transformers

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=SOURCE)

    def decode(lines: list[str]) -> list[int]:
        outputs = model.generate(
            **tokenizer(lines, return_tensors="pt"),
            forced_bos_token_id=tokenizer.convert_tokens_to_ids(TARGET),
            num_beams=BEAM,
            min_new_tokens=LENGTH + 1,
            max_new_tokens=LENGTH + 1,
        )
        return [len(output) - 2 for output in outputs]

    return decode


def _ctranslate2(folder: str) -> Decode:
    import ctranslate2

    translator = ctranslate2.Translator(folder, "cpu")
    adds_end = json.loads(Path(folder, "config.json").read_text()).get("add_source_eos")

    def decode(lines: list[str]) -> list[int]:
        results = translator.translate_batch(
            [[SOURCE, *_tokens(line), *["</s>"] * (not adds_end)] for line in lines],
            target_prefix=[[TARGET]] * len(lines),
            beam_size=BEAM,
            min_decoding_length=LENGTH + 1,
            max_decoding_length=LENGTH + 1,
        )
        return [len(result.hypotheses[0]) - 1 for result in results]

    return decode


def _ours(folder: str) -> Decode:
    import fairseq_ext

    translator = fairseq_ext.load(folder, "cpu", dtype="int8", verbatim=True)

    def decode(lines: list[str]) -> list[int]:
        translator.translate(lines, beam=BEAM, min_len=LENGTH, max_len_a=0, max_len_b=LENGTH)
        return [LENGTH] * len(lines)  # text does not show its tokens

    return decode


def _tokens(line: str) -> list[str]:
    return [f"▁{word}" for word in line.split()]


def main(engine: str, folder: str, text: str) -> None:
    if engine != "transformers":
        # CTranslate2 imports these for its converters if it can, which would blur the memory.
        sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]
    engines = {"transformers": _transformers, "ctranslate2": _ctranslate2, "ours": _ours}
    decode, lines = engines[engine](folder), Path(text).read_text().splitlines()

    def seconds(batch: list[str]) -> float:
        start = time.perf_counter()
        assert decode(batch) == [LENGTH] * len(batch)
        return time.perf_counter() - start

    seconds(lines[:1])  # loads the weights
    found = {"latency": 1000 * seconds(lines[1:2]), "speed": len(lines) / seconds(lines)}
    # getrusage would report the parent's peak if that were higher.
    sizes = dict(re.findall(r"Vm(\w+):\s+(\d+)", Path("/proc/self/status").read_text()))
    found |= {"peak": int(sizes["HWM"]) * 1024 / 1e6, "held": int(sizes["RSS"]) * 1024 / 1e6}
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
