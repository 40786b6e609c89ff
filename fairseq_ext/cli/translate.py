import codecs
import sys
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError


def translate(
    model: shared.Models,
    source: Annotated[str | None, Option("-s", "--source-lang", help="Source language.")] = None,
    target: Annotated[str | None, Option("-t", "--target-lang", help="Target language.")] = None,
    file: Annotated[Path | None, Option("--input", help="Default: standard input.")] = None,
    encoding: Annotated[str | None, Option(help="Of input that is not UTF-8.")] = None,
    verbatim: Annotated[
        bool,
        Option("--verbatim", help="Give the model each line as it is: split and keep nothing."),
    ] = False,
    glossary: Annotated[
        Path | None, Option(help="A file with a term, a tab and its translation on each line.")
    ] = None,
    beam: shared.OwnBeam = None,
    length_penalty: shared.LengthPenalty = None,
    nbest: Annotated[int, Option(help="Translations of each line; implies --scores.")] = 1,
    scores: Annotated[
        bool, Option("--scores", help="Print line number, score and text, with tabs between.")
    ] = False,
    batch_size: shared.BatchSize = 64,
    buffer_size: Annotated[
        int | None, Option(help="Lines read before any is answered (default: 2000; 1 if typed).")
    ] = None,
    device: shared.Device = None,
    subword_model: shared.SubwordModel = None,
    depth: shared.Depth = None,
    dtype: shared.Dtype = None,
    threads: shared.Threads = None,
    min_len: shared.MinLen = None,
    max_len_a: shared.MaxLenA = None,
    max_len_b: shared.MaxLenB = None,
    no_repeat_ngram_size: shared.NoRepeat = None,
    repetition_penalty: shared.RepetitionPenalty = None,
    sampling: Annotated[
        bool | None,
        Option("--sampling/--no-sampling", help="Draw --nbest samples, in place of searching."),
    ] = None,
    sampling_topk: Annotated[int | None, Option(help="Draw among so many tokens.")] = None,
    sampling_topp: Annotated[
        float | None, Option(help="Draw among the likeliest tokens that hold this probability.")
    ] = None,
    temperature: Annotated[float | None, Option(help="Above 1 makes samples more varied.")] = None,
    seed: Annotated[int | None, Option(help="Makes the samples repeatable.")] = None,
    references: Annotated[
        Path | None,
        Option("--score-reference", help="Score this file's lines as the input's translations."),
    ] = None,
) -> None:
    """Translate raw text line for line, or score given translations of it."""
    from fairseq_ext.serving.decoding import Decoding
    from fairseq_ext.serving.loading import load_translator
    from fairseq_ext.text.lines import decode_lines, read_lines
    from fairseq_ext.text.pipeline.glossary import read_terms

    if encoding is not None:
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise UserError(f"--encoding {encoding} is not an encoding that Python knows") from None
    for flag, path in (("--input", file), ("--score-reference", references)):
        if path is not None and (not path.exists() or path.is_dir()):
            raise UserError(f"{flag}: there is no file at {path}")
    is_whole = verbatim or references is not None  # such a line is cut, with a warning
    if glossary is not None and is_whole:
        flag = "--verbatim" if verbatim else "--score-reference"
        raise UserError(f"{flag} gives the model each line as it is, so it takes no --glossary")
    if file is None:
        lines = decode_lines(sys.stdin.buffer, "the input", encoding, shorten=is_whole)
    else:
        lines = read_lines(file, encoding, shorten=is_whole)
    if buffer_size is None:
        buffer_size = 1 if file is None and sys.stdin.isatty() else 2000
    scoring = Decoding(
        length_penalty=length_penalty, batch_size=batch_size, buffer_size=buffer_size
    )
    decoding = replace(
        scoring,
        beam=beam,
        nbest=nbest,
        min_len=min_len,
        max_len_a=max_len_a,
        max_len_b=max_len_b,
        no_repeat_ngram_size=no_repeat_ngram_size,
        repetition_penalty=repetition_penalty,
        sampling=sampling,
        sampling_topk=sampling_topk,
        sampling_topp=sampling_topp,
        temperature=temperature,
        seed=seed,
    )
    if references is not None and (flags := decoding.flags_unlike(scoring)):
        raise UserError(f"--score-reference does not search, so it takes no {' or '.join(flags)}")
    translator = load_translator(
        model,
        device,
        subword_model=subword_model,
        depth=depth,
        dtype=dtype,
        threads=threads,
        verbatim=verbatim,
        terms=read_terms(glossary, encoding),
    )
    if references is None and not scores and nbest == 1:
        for text in translator.stream_texts(lines, source, target, **decoding.options()):
            print(text, flush=True)
        return
    if references is None:
        results = translator.stream(lines, source, target, **decoding.options())
        for number, translations in enumerate(results, 1):
            for text, score in translations:
                print(f"{number}\t{score:.4f}\t{text}", flush=True)
        return
    given, shown = tee(read_lines(references, encoding, shorten=True))
    scored = translator.stream_scores(
        lines,
        given,
        source,
        target,
        length_penalty=length_penalty,
        batch_size=batch_size,
        buffer_size=buffer_size,
    )
    for number, found in enumerate(scored, 1):
        print(f"{number}\t{found.score:.4f}\t{next(shown)}", flush=True)
