"""``fairseq-ext teach``: a teacher's translations of source text, as an ordinary data-bin."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from rich.progress import Progress

from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.prepare import prepare
from fairseq_ext.corpus.vocabulary.given import read_given
from fairseq_ext.errors import UserError
from fairseq_ext.formats import databin
from fairseq_ext.formats.folders import require_replaceable
from fairseq_ext.shrinking.options import TeachOptions
from fairseq_ext.shrinking.original import Original
from fairseq_ext.shrinking.summary import Taught
from fairseq_ext.shrinking.teacher import (
    CHUNK,
    TextTeacher,
    fastest_form,
    in_chunks,
    nothing_taught,
)
from fairseq_ext.shrinking.text import Lesson, StudyText, read_text
from fairseq_ext.shrinking.workspace import working_in
from fairseq_ext.text.languages import Pair


def write_taught(
    model: str, raw: Path, pairs: list[Pair], out: Path, options: TeachOptions, progress: Progress
) -> Taught:
    """Work in a hidden folder beside `out`, from which a killed run goes on."""
    require_replaceable(out, databin.MANIFEST, databin.VERSION)
    if options.subword_model is not None:
        read_given(options.subword_model)  # fails before the work, not after it
    work = out.resolve().with_name(f".{out.resolve().name}.teaching")
    with working_in(work) as scratch:
        text = read_text(raw, pairs, options.text, scratch, out)
        original = Original.open(model, work)
        try:
            members = fastest_form(original, pairs, text.valid, work)
        except UserError:  # it cannot be exported for these pairs, but may well translate them
            members = original.members
        teacher = TextTeacher(
            members, original.digest, work, options.device, options.threads, options.beam
        )
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for pair in pairs:
            own = teacher.translator.find_pair(*pair)
            _write(folder, "train", pair, _lessons(teacher, text, pair, own, options, progress))
        unreferenced = [name for p in pairs for name in _write_held_out(teacher, text, p, folder)]
        subwords = options.subword_model
        if subwords is None and teacher.translator.splits_words:
            subwords = original.members[0]
        summary = prepare(folder, pairs, out, PrepareOptions(subword_model=subwords), progress)
    shutil.rmtree(work)
    return Taught(
        engine=teacher.engine,
        beam=teacher.beam,
        kept={pair: each.kept for pair, each in summary.pairs.items()},
        dropped=dict(sum((Counter(p.dropped) for p in summary.pairs.values()), text.dropped)),
        files=text.files + text.general_files,
        unused=text.unused,
        without_references=unreferenced,
    )


def _lessons(
    teacher: TextTeacher,
    text: StudyText,
    pair: Pair,
    own: Pair,
    options: TeachOptions,
    progress: Progress,
) -> Iterator[tuple[str, str]]:
    """`own` is the `pair` in the teacher's codes."""
    bar = progress.add_task(f"Teaching {pair}", total=sum(text.spools[pair].sizes.values()))
    rows, kept = chain(text.rows(pair), text.rows(pair, "general")), 0
    for chunk in in_chunks(rows, 8 * CHUNK):  # many, so that each batch has like lengths
        asked = [
            Lesson(own, source, target * options.keep_references) for _, source, target in chunk
        ]
        for _, source, target in teacher.teach(asked, text.dropped):
            kept += 1
            yield source, target
        progress.advance(bar, len(chunk))
    if not kept:
        raise nothing_taught(pair, text.dropped)


def _write_held_out(
    teacher: TextTeacher, text: StudyText, pair: Pair, folder: Path
) -> Iterator[str]:
    """Write both splits, with references if any set has them, and yield each that has none."""
    for split, sets in (("valid", text.valid), ("test", text.tests)):
        own = [each for each in sets if each.pair == pair and each.is_judged]
        written = [each for each in own if each.references] or own
        text.unused += [each.name for each in sets if each.pair == pair and each not in written]
        text.unused += [f"further references of {s.name}" for s in written if s.references[1:]]
        rows = [
            r for s in own if s.references for r in zip(s.sources, s.references[0], strict=True)
        ]
        if not rows:
            sources = [line for each in own for line in each.sources]
            targets = teacher.translate(sources, teacher.translator.find_pair(*pair))
            rows = [(s, " ".join(t.split())) for s, t in zip(sources, targets, strict=True)]
            yield f"{split} {pair}"
        _write(folder, split, pair, rows)


def _write(folder: Path, split: str, pair: Pair, rows: Iterable[tuple[str, str]]) -> None:
    with ExitStack() as stack:
        paths = (folder / f"{split}.{pair}.{language}" for language in pair)
        files = [stack.enter_context(p.open("w", encoding="utf-8", newline="\n")) for p in paths]
        for row in rows:
            for file, line in zip(files, row, strict=True):
                file.write(f"{line}\n")
