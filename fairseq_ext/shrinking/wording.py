"""Puts a result into tables and sentences, alike for the terminal, the card and the report."""

from collections.abc import Iterator
from math import ceil

from fairseq_ext.formats.shrunk import GREEDY, ORIGINAL, SHRUNK, SetScores, Shrunk

Table = list[list[str]]
"""Its first row holds the headings."""


def speed_table(result: Shrunk) -> Table:
    rows = [
        [
            name,
            f"{each.shape.encoder}-{each.shape.decoder}",
            f"{each.target_words:,}",
            str(each.shape.beam),
            each.engine,
            f"{each.megabytes:,.1f}",
            f"{each.sentences_per_second:,.1f}",
            f"{result.speedup(name):.2f}",
        ]
        for name, each in result.systems.items()
    ]
    headings = "model", "layers", "target words", "beam", "engine", "MB", "sentences/s", "speed-up"
    return [list(headings), *rows]


def quality_table(result: Shrunk) -> Table:
    """BLEU has its columns only if some file has references."""
    names = list(result.systems) if any(each.bleu for each in result.tests) else []

    def row(each: SetScores) -> list[str]:
        bleu = [f"{each.bleu[name]:.2f}" if each.bleu else "" for name in names]
        loss = ""
        if each.loss is not None and each.loss_interval:
            loss = "{:.2f} ({:.2f} to {:.2f})".format(each.loss, *each.loss_interval)
        label = each.name + ("" if each.is_judged else " (not judged)")
        agreement = f"{each.agreement[SHRUNK]:.1f}"
        return [label, each.pair, f"{each.sentences:,}", *bleu, *[loss] * bool(names), agreement]

    scores = [f"BLEU {name.removeprefix(f'{ORIGINAL}, ')}" for name in names]
    scores += ["loss (95% interval)"] * bool(names)
    return [["held-out text", "pair", "sentences", *scores, "agreement"], *map(row, result.tests)]


def notes(result: Shrunk) -> Iterator[str]:
    """Say how the figures were measured, and which text the model was made for."""
    threads = f"{result.threads} CPU thread{'s' * (result.threads > 1)}"
    yield (
        f"Speed is of {result.timed_sentences:,} held-out sentences in batches, on {threads}. "
        "Agreement is the chrF against the original's output, from 0 to 100."
    )
    if any(each.is_judged and not each.bleu for each in result.tests):
        yield "Text without references shows only agreement: its loss in quality is not measured."
    training = result.training
    if not training.updates:
        is_whole = result.systems[SHRUNK].shape.decoder == result.systems[ORIGINAL].shape.decoder
        yield "It was not trained" + ": it is the original with a narrower beam" * is_whole + "."
        return
    general = f", mixed with {', '.join(training.general_files)}" * bool(training.general_files)
    yield (
        f"It was made for text like {', '.join(training.files)}{general}. It learned from "
        f"{training.taught:,} of the original's translations and {training.references:,} "
        f"references, in {training.passes:.1f} passes."
    )
    if all(each.is_judged for each in result.tests):
        yield "On other kinds of text it may be far worse than the original; that was not measured."
    else:
        yield "On other kinds of text it may be far worse, as the rows not judged can show."


def verdict(result: Shrunk) -> str:
    if result.misses:
        return f"The model misses its targets: {'; '.join(result.misses)}."
    judged, targets = [each for each in result.tests if each.is_judged], result.targets
    kept = [f"{result.speedup():.2f} times as fast"]
    kept += [f"within {targets.max_loss:g} BLEU"] * any(each.bleu for each in judged)
    if not all(each.bleu for each in judged):
        kept.append(f"agrees with the original at chrF {targets.min_agreement:g} or more")
    return f"The model meets its targets: it is {', and '.join(kept)}."


def advice(result: Shrunk) -> Iterator[str]:
    """Say what to try after a miss."""
    training, shape = result.training, result.systems[SHRUNK].shape
    if not result.is_fast_enough:
        if max(result.candidates.values()) < result.targets.speedup:
            yield "No shape that was allowed is that fast here: ask for a lower --speedup."
        else:
            fewer = f"--depths {shape.decoder - 1}" if shape.decoder > 1 else "a higher --speedup"
            yield (
                "The plan expected more speed. If the machine was busy, run this again when it is "
                f"idle, and it times anew; or cut more, with --restart and {fewer}."
            )
    if not result.quality_misses:
        return
    if not training.updates and not training.taught + training.references:
        yield "Run it again with --always-train: the narrower beam alone loses too much."
        return
    if training.asked_updates is not None:
        yield f"Run it again with --updates {2 * training.asked_updates}: it goes on from here."
    elif training.passes < 20 or training.taught + training.references < training.available / 2:
        minutes = max(2 * ceil(result.minutes), 2 * ceil(result.budget))
        yield f"Run it again with --minutes {minutes}: it goes on from here."
    if training.passes >= 5:
        yield "Give it more text of this kind; source text alone will do."
    gain = (
        f" Greedy search alone gives {result.speedup(GREEDY):.1f}."
        if GREEDY in result.systems
        else ""
    )
    yield f"Ask for a lower --speedup, so that less is cut.{gain}"
