from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.cli import shared
from fairseq_ext.formats.databin import SPLITS
from fairseq_ext.text.languages import parse_pairs


def extract(
    corpus: Annotated[str, Argument(help="ted, iwslt14, iwslt15, multi30k or multi30k-tokenised.")],
    source: Annotated[Path, Argument(help="Its archive, or a folder that holds its files.")],
    lang_pairs: Annotated[str, Option(help="As in en-az,en-tr.")],
    out: Annotated[Path, Option(help="The RAW folder to write.")],
) -> None:
    """Turn a public corpus into a RAW folder for prepare, by its usual protocol."""
    from fairseq_ext.corpus.public.extract import extract

    with shared.new_progress() as progress:
        sizes = extract(corpus, source, parse_pairs(lang_pairs), out, progress)
    table = shared.new_table("pair", *SPLITS)
    for pair, counts in sizes.items():
        table.add_row(str(pair), *(f"{counts[split]:,}" for split in SPLITS))
    shared.print_table(table)
