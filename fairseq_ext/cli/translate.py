import codecs
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fairseq_ext.cli import shared
from fairseq_ext.errors import UserError


def translate(
    model: shared.Model,
    source: Annotated[str | None, Option("-s", "--source-lang", help="Source language.")] = None,
    target: Annotated[str | None, Option("-t", "--target-lang", help="Target language.")] = None,
    file: Annotated[Path | None, Option("--input", help="Default: standard input.")] = None,
    encoding: Annotated[str | None, Option(help="Of input that is not UTF-8.")] = None,
    beam: shared.Beam = 5,
    length_penalty: shared.LengthPenalty = 1.0,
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
) -> None:
    """Translate raw text, line for line."""
    from fairseq_ext.formats.lines import decode_lines, read_lines
    from fairseq_ext.serving.loading import load_translator
    from fairseq_ext.serving.translator import check_decoding

    if encoding is not None:
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise UserError(f"--encoding {encoding} is not an encoding that Python knows") from None
    if file is not None and (not file.exists() or file.is_dir()):
        raise UserError(f"--input: there is no file at {file}")
    if file is None:
        lines = decode_lines(sys.stdin.buffer, "the input", encoding, shorten=True)
    else:
        lines = read_lines(file, encoding, shorten=True)
    if buffer_size is None:
        buffer_size = 1 if file is None and sys.stdin.isatty() else 2000
    check_decoding(beam, batch_size, nbest, buffer_size)
    results = load_translator(model, device, subword_model=subword_model, depth=depth).stream(
        lines,
        source,
        target,
        beam=beam,
        length_penalty=length_penalty,
        nbest=nbest,
        batch_size=batch_size,
        buffer_size=buffer_size,
    )
    for number, translations in enumerate(results, 1):
        for text, score in translations:
            print(f"{number}\t{score:.4f}\t{text}" if scores or nbest > 1 else text, flush=True)
