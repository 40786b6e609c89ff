from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairseq_ext.errors import UserError
from fairseq_ext.formats.languages import parse_pairs


def download(
    corpus: Annotated[str, Argument(help="tatoeba")],
    lang_pairs: Annotated[str, Option(help="As in en-es,en-fr.")],
    out: Annotated[Path, Option(help="The folder for the archives; a RAW folder for prepare.")],
    mirror: Annotated[str | None, Option(help="An address that serves the same files.")] = None,
) -> None:
    """Download a public corpus, unless it is there already."""
    from fairseq_ext.corpus import manythings

    if corpus != "tatoeba":
        raise UserError(f"there is no corpus '{corpus}' to download; there is tatoeba")
    site = mirror.rstrip("/") + "/" if mirror else manythings.SITE
    for pair in parse_pairs(lang_pairs):
        print(manythings.download(pair, out, site))
