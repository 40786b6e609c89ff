"""The CPU time of verbatim `fairseq_ext.load`, against CTranslate2 and SentencePiece alone."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time

import ctranslate2
import typer
from sentencepiece import SentencePieceProcessor

import fairseq_ext
from benchmarks import common
from fairseq_ext.formats.databin import SUBWORD_MODEL
from fairseq_ext.text.lines import read_lines


def main(export: Path, text: Path, max_length: int = 200, rounds: int = 5) -> None:
    """EXPORT is a CTranslate2 export of one pair of our own, and TEXT holds source sentences.

    Both compute on one thread, in the type of the weights. The target is a ratio below 1.05.
    """
    common.print_machine()
    lines = list(read_lines(text))
    subwords = SentencePieceProcessor(str(export / SUBWORD_MODEL))
    bare = ctranslate2.Translator(str(export), intra_threads=1)
    ours = fairseq_ext.load(export, "cpu", dtype=bare.compute_type, threads=1)
    ours.translate("Warm up.", max_len_b=2)

    def translate_bare(beam: int) -> list[str]:
        tokens = subwords.encode(lines, out_type=str, num_threads=1)
        results = bare.translate_batch(
            tokens, beam_size=beam, max_batch_size=64, max_decoding_length=max_length
        )
        return [subwords.decode(result.hypotheses[0]) for result in results]

    rows = []
    for beam in (1, 4):
        translate = partial(ours.translate, lines, verbatim=True, beam=beam, max_len_b=max_length)
        runs = [(_cpu(translate), _cpu(partial(translate_bare, beam))) for _ in range(rounds)]
        medians = [f"{statistics.median(each):.2f}" for each in zip(*runs, strict=True)]
        rows.append([str(beam), *medians, common.spread([a / b for a, b in runs])])
    common.print_markdown(["Beam", "`load`, seconds", "Alone, seconds", "Ratio"], rows)


def _cpu(work: Callable[[], object]) -> float:
    start = process_time()
    work()
    return process_time() - start


if __name__ == "__main__":
    typer.run(main)
