"""Parquet and Arrow files, as Hugging Face serves and saves them."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.discovery.names import format_of
from fairseq_ext.corpus.readers.records import Record, read_records
from fairseq_ext.corpus.readers.request import Request
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import open_bytes

_BATCH = 4096


def read_parquet(path: Path, request: Request) -> Iterator[tuple[str, str]]:
    return read_records(path, parquet_records(path), request)


def parquet_records(path: Path) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{path} needs pyarrow: pip install '.[parquet]' in the checkout") from None

    with open_bytes(path) as stream:
        try:
            if format_of(path) == "arrow":
                batches = pyarrow.ipc.open_stream(stream)
            else:
                batches = pyarrow.parquet.ParquetFile(stream).iter_batches(_BATCH)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(
                f"{path} is cut off, or is not a {format_of(path)} file ({error}); "
                "download it again, with git lfs pull if it came from a Git repository"
            ) from None
