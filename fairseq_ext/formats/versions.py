"""Every stored format of ours carries a version number."""

from collections.abc import Mapping
from typing import Any

from fairseq_ext.errors import UserError


def check_version(stored: Mapping[str, Any], newest: int, what: str) -> None:
    version = stored.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{what} has no format version, so fairseq-ext did not write it")
    if version > newest:
        raise UserError(
            f"{what} has format version {version}, and this release reads up to {newest}; "
            "upgrade fairseq-ext"
        )
