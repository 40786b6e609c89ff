"""Streams the elements of an XML file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import applicable, open_bytes

Element: TypeAlias = etree._Element


def read_elements(path: Path, tag: str, encoding: str | None) -> Iterator[Element]:
    """Yield each element called `tag`, in any namespace, and forget it afterwards."""
    encoding = applicable(path, encoding)
    with open_bytes(path) as stream:
        try:
            for _, element in etree.iterparse(
                stream,
                tag=f"{{*}}{tag}",
                encoding=encoding and encoding.replace("latin-", "latin"),
                resolve_entities="internal",
                remove_comments=True,
                remove_pis=True,
            ):
                yield element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        except (etree.XMLSyntaxError, LookupError) as error:
            raise UserError(
                f"{path} is not well-formed XML ({error}); mend it, "
                "or name its encoding with --encoding"
            ) from None


def language_of(element: Element) -> str:
    return element.get("{http://www.w3.org/XML/1998/namespace}lang") or element.get("lang", "")
