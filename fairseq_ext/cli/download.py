from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.text.languages import parse_pairs


def download(
    corpus: Annotated[str, Argument(help="tatoeba, ted, ted-pairs, iwslt14, iwslt15 or multi30k.")],
    out: Annotated[Path, Option(help="The folder for its files.")],
    lang_pairs: Annotated[
        str | None, Option(help="Where files go by language: en-es,en-fr.")
    ] = None,
    mirror: Annotated[str | None, Option(help="An address that serves the same files.")] = None,
    checksum: Annotated[bool, Option(help="Hold the files to their known SHA-256.")] = True,
) -> None:
    """Download a public corpus, unless it is there already."""
    from fairseq_ext.corpus.public.downloads import download

    pairs = parse_pairs(lang_pairs) if lang_pairs else []
    print(*download(corpus, pairs, out, mirror, checksum), sep="\n")
