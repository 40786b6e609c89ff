"""A reader for each format in which parallel text is published. Only SGML is read whole."""

from collections.abc import Callable, Iterator
from pathlib import Path

from fairseq_ext.corpus.readers.json_records import read_json
from fairseq_ext.corpus.readers.parquet import read_parquet
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.corpus.readers.tables import read_delimited
from fairseq_ext.corpus.readers.tmx import read_tmx
from fairseq_ext.corpus.readers.wmt_xml import read_wmt_xml

Reader = Callable[[Path, Request], Iterator[tuple[str, str]]]

READERS: dict[str, Reader] = {
    **dict.fromkeys(("tsv", "csv", "txt", "tab"), read_delimited),
    **dict.fromkeys(("json", "jsonl", "ndjson"), read_json),
    **dict.fromkeys(("parquet", "arrow"), read_parquet),
    "tmx": read_tmx,
    "xml": read_wmt_xml,
}
"""The reader of a file that holds both languages, by the file's suffix."""
