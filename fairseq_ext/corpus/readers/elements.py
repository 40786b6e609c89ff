"""Streams the elements of an XML file, and reads the text of a translator's segment."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import applicable, open_bytes

Element: TypeAlias = etree._Element

_PLACEHOLDERS = ("{*}ph", "{*}x")
_PAIRED_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ut")


def read_elements(path: Path, tags: tuple[str, ...], encoding: str | None) -> Iterator[Element]:
    """Yield each element with one of `tags`, in any namespace, and forget it afterwards."""
    encoding = applicable(path, encoding)
    with open_bytes(path) as stream:
        try:
            for _, element in etree.iterparse(
                stream,
                tag=[f"{{*}}{tag}" for tag in tags],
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


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def language_of(element: Element) -> str:
    return element.get("{http://www.w3.org/XML/1998/namespace}lang") or element.get("lang", "")


def segment_text(segment: Element | None) -> str:
    """Return a segment of TMX or XLIFF without the formatting codes of its document."""
    if segment is None:
        return ""
    if len(segment) == 0:
        return " ".join(line.strip() for line in (segment.text or "").split("\n") if line.strip())
    for placeholder in segment.iter(*_PLACEHOLDERS):  # often a line break
        placeholder.tail = re.sub(r"^(?=\w)", " ", placeholder.tail or "")
    etree.strip_elements(segment, *_PLACEHOLDERS, *_PAIRED_CODES, with_tail=False)
    return re.sub(r"[ \t\n]+", " ", "".join(segment.itertext()))
