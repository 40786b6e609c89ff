"""Records in the run folder, one JSON object a line, each with the update that it is from."""

import json
import os
from pathlib import Path
from typing import Any

from fairseq_ext.errors import UserError
from fairseq_ext.formats.versions import check_version

VERSION = 1
HISTORY = "history.jsonl"
GRADIENT_STATS = "gradient_stats.jsonl"

Record = dict[str, Any]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, update: int, **content: Any) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps({"format_version": VERSION, "update": update, **content}), file=file)

    def read(self) -> list[Record]:
        """Without a last line that a kill cut off, or that is still being written."""
        return [record for record, _ in self._lines()]

    def forget_after(self, update: int) -> None:
        """A resumed run repeats the updates since its checkpoint."""
        if self.path.exists():
            kept = sum(size for record, size in self._lines() if record["update"] <= update)
            os.truncate(self.path, kept)

    def _lines(self) -> list[tuple[Record, int]]:
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        records = []
        for number, line in enumerate(lines, 1):
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError):
                raise UserError(f"{self.path}, line {number}, is damaged; remove it") from None
            check_version(record, VERSION, str(self.path))
            records.append((record, len(line) + 1))
        return records
