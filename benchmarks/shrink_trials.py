"""What each choice of `shrink` is worth, by a student's validation loss after a short trial.

    python -m benchmarks.shrink_trials runs/shrink-studies/english [TRIAL ...]

It takes the first captions of the study `english`, with the teacher's translations, on one thread.
"""

import json
from collections import Counter
from pathlib import Path
from time import perf_counter
from typing import Annotated, NamedTuple

import torch
import typer

from benchmarks.common import print_markdown
from benchmarks.shrink import MODEL
from fairseq_ext.formats.shrunk import Shape
from fairseq_ext.shrinking import student
from fairseq_ext.shrinking.distilling import USUAL_RATE, Distiller, make_batches, train_briefly
from fairseq_ext.shrinking.job import WORK
from fairseq_ext.shrinking.original import Original
from fairseq_ext.shrinking.teacher import TextTeacher
from fairseq_ext.shrinking.text import Lesson
from fairseq_ext.text.languages import Pair

PAIR, CPU = Pair("en", "de"), torch.device("cpu")
VALID, TRAIN = 300, 5000


class Trial(NamedTuple):
    encoder: int = 4
    decoder: int = 3
    rate: float = USUAL_RATE
    trains_encoder: bool = False
    updates: int = 80


TRIALS = {
    "4-3": Trial(),
    "6-2": Trial(6, 2),
    "low-rate": Trial(rate=USUAL_RATE / 30),
    "encoder": Trial(trains_encoder=True, updates=45),  # about as long as the others' 80
}


def main(english: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    torch.set_num_threads(1)
    work, rows = english / WORK, []
    original = Original.open(MODEL, work)
    drawn = json.loads((work / "rows.json").read_text(encoding="utf-8"))["rows"]
    sources = [Lesson(PAIR, source, "") for _, source, _ in drawn[: VALID + TRAIN]]
    teacher = TextTeacher([work / "teacher"], original.digest, work)
    valid, train = (teacher.teach(part, Counter()) for part in (sources[:VALID], sources[VALID:]))
    whole = student.open_whole(original.members[0], [PAIR])
    words = student.words_of(whole.description, valid + train)
    for name in names or TRIALS:
        trial = TRIALS[name]
        model = student.cut(whole, Shape(trial.encoder, trial.decoder, 1, True), words)
        distiller, start = Distiller(model, trial.trains_encoder, CPU), perf_counter()
        train_briefly(distiller, make_batches(model, train, CPU), trial.updates, trial.rate, 1)
        seconds, loss = perf_counter() - start, distiller.loss_on(make_batches(model, valid, CPU))
        rows.append([name, trial.updates, f"{seconds:.0f}", f"{loss:.3f}"])
    print_markdown(["Trial", "Updates", "Seconds", "Validation loss, nats a token"], rows)


if __name__ == "__main__":
    typer.run(main)
