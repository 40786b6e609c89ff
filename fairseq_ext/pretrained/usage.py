"""How a program asks a model of transformers for one pair. Cards show it, and checks follow it."""

from typing import TYPE_CHECKING, NamedTuple

from fairseq_ext.formats.description import Description
from fairseq_ext.text.framing import BOS
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Family


class Usage(NamedTuple):
    source_code: str | None
    """The tokeniser's ``src_lang``."""
    prefix: str
    """The tags or the task that the program must put before its text."""
    first_token: str | None
    """The symbol whose id is ``forced_bos_token_id``."""

    @classmethod
    def of(cls, family: "Family", description: Description, pair: Pair) -> "Usage":
        code, opening = family.source_code(description, pair), description.source_opening(pair)
        typed = [symbol for symbol in opening[code is not None :] if symbol != BOS]
        return cls(
            code,
            family.typed_opening(description, pair, typed),
            next(iter(description.target_opening(pair)), None),
        )
