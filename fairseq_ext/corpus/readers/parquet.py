"""Parquet and Arrow files, as Hugging Face serves and saves them."""

from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.corpus.filenames import format_of
from fairseq_ext.corpus.readers.fields import Item
from fairseq_ext.errors import UserError
from fairseq_ext.text.lines import open_bytes

_BATCH = 4096


def parquet_items(path: Path) -> Iterator[Item]:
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
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from (Item(number, row) for number, row in enumerate(rows, 1))
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise UserError(
                f"{path} is cut off, or is not a {format_of(path)} file ({error}); "
                "download it again, with git lfs pull if it came from a Git repository"
            ) from None
