"""Scores and times the exported model beside the original, on held-out text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fairseq_ext.analysis.scoring.significance import bleu_lead_interval
from fairseq_ext.formats.exported import megabytes
from fairseq_ext.formats.shrunk import (
    GREEDY,
    ORIGINAL,
    SHRUNK,
    Change,
    MeasuredModel,
    SetScores,
    Shape,
)
from fairseq_ext.serving.loading import load_translator
from fairseq_ext.shrinking.shipping import engine_of
from fairseq_ext.shrinking.teacher import TextTeacher, translate_lines
from fairseq_ext.shrinking.text import HeldOut
from fairseq_ext.shrinking.timing import best_seconds, evenly, translating
from fairseq_ext.text.scoring import Scorer, make_metric
from fairseq_ext.text.tokenisers import default_tokeniser

_CHANGES = 10


class Measured(NamedTuple):
    systems: dict[str, MeasuredModel]
    timed_sentences: int
    tests: list[SetScores]


def verify(
    original: TextTeacher,
    exported: Path,
    shapes: tuple[Shape, Shape],
    tests: Sequence[HeldOut],
    timed_sentences: int,
    patience: float,
) -> Measured:
    """Load the export as a user would, with its own settings. `shapes` are the two models'."""
    whole = original.translator
    small = load_translator(exported, "cpu", threads=whole.engine.threads)
    runs = {
        ORIGINAL: (whole, None, shapes[0], original.members),
        GREEDY: (whole, 1, replace(shapes[0], beam=1), original.members),
        SHRUNK: (small, None, shapes[1], [exported]),
    }
    if original.beam == 1:
        del runs[GREEDY]
    sample = evenly([each for each in tests if each.is_judged], timed_sentences)
    count = sum(len(each.sources) for each in sample)
    works = {name: translating(model, sample, beam) for name, (model, beam, *_) in runs.items()}
    seconds = best_seconds(works, patience)
    systems = {
        name: MeasuredModel(
            shape=shape,
            engine=engine_of(paths),
            target_words=len(model.engine.description.target_words),
            megabytes=sum(megabytes(p) if p.is_dir() else p.stat().st_size / 1e6 for p in paths),
            sentences_per_second=count / seconds[name],
        )
        for name, (model, _, shape, paths) in runs.items()
    }

    def outputs(text: HeldOut) -> dict[str, list[str]]:
        """The original's are kept, so that a rerun translates only with the new model."""
        return {
            name: original.translate(text.sources, text.pair, beam)
            if model is whole
            else translate_lines(model, text.sources, text.pair)
            for name, (model, beam, *_) in runs.items()
        }

    return Measured(systems, count, [score_set(each, outputs(each)) for each in tests])


def score_set(text: HeldOut, outputs: Mapping[str, Sequence[str]]) -> SetScores:
    """Score each system's `outputs`, among which are those of ORIGINAL and of SHRUNK."""
    references, original = text.references, outputs[ORIGINAL]
    scorer = Scorer(default_tokeniser(text.pair.target, references[0] if references else original))
    before, after = ([outputs[name], *references] for name in (ORIGINAL, SHRUNK))

    def scores(metric: str, *against: Sequence[str]) -> dict[str, float]:
        named = outputs.items() if against else ()
        return {name: scorer.score(metric, lines, *against)[0] for name, lines in named}

    return SetScores(
        name=text.name,
        pair=str(text.pair),
        sentences=len(text.sources),
        is_judged=text.is_judged,
        agreement=scores("chrf", original),
        bleu=scores("bleu", *references),
        chrf=scores("chrf", *references),
        loss_interval=bleu_lead_interval(scorer, [before], [after]) if references else None,
        signature=scorer.score("bleu", original, *references)[1] if references else None,
        changed_most=_changed_most(text, original, outputs[SHRUNK]),
    )


def _changed_most(text: HeldOut, original: Sequence[str], shrunk: Sequence[str]) -> list[Change]:
    references = text.references[0] if text.references else [""] * len(original)
    rows = map(Change, text.sources, original, shrunk, references)
    changes, chrf = [each for each in rows if each.original != each.shrunk], make_metric("chrf")
    changes.sort(key=lambda each: chrf.sentence_score(each.shrunk, [each.original]).score)
    return changes[:_CHANGES]
