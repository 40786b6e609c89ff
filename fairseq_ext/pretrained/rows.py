"""Puts the rows of a model's tables of words in fairseq's order, and back in the original's.

fairseq wants its four special symbols first. Marian has them elsewhere, and has no ``<s>``: its
decoder starts from the row of ``<pad>``, which fairseq would mask. That row becomes our ``<s>``,
and our ``<pad>`` is a new row that the output layer never chooses.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from fairseq_ext.formats.description import SPECIAL_SYMBOLS, Description
from fairseq_ext.text.framing import BOS
from fairseq_ext.text.subwords import SPARE_BOS

PAD = "<pad>"
TABLES = ("embed_tokens", "output_projection")
_NEVER = -40.0  # as a bias: a probability that no sum notices, and a finite smoothed loss


def symbols_by_row(vocabulary: Mapping[str, int], rows: int) -> list[str]:
    """List a table's symbols. A row that no symbol has gets a name as fairseq's padding does."""
    known = {row: symbol for symbol, row in vocabulary.items()}
    return [known.get(row, f"madeupword_row{row}") for row in range(rows)]


def our_symbols(theirs: list[str]) -> tuple[list[str], dict[str, int]]:
    """Return the symbols in our order, and the rows that the special ones had."""
    renamed = [{BOS: SPARE_BOS, PAD: BOS}.get(symbol, symbol) for symbol in theirs]
    moved = {symbol: renamed.index(symbol) for symbol in SPECIAL_SYMBOLS if symbol != PAD}
    return [*SPECIAL_SYMBOLS, *(symbol for symbol in renamed if symbol not in moved)], moved


def our_rows(description: Description, side: str) -> list[int]:
    """List for each row of the original's table the row of ours."""
    count = len(description.symbols(side))
    moved = description.framing.get("special_ids") if description.framing else None
    if not moved:
        return list(range(count))
    rows = list(range(len(SPECIAL_SYMBOLS), count))
    for symbol in sorted(moved, key=moved.__getitem__):
        is_last = symbol == BOS and moved[symbol] == max(moved.values()) > len(moved)
        rows.insert(count if is_last else moved[symbol], SPECIAL_SYMBOLS.index(symbol))
    return rows


def their_symbols(description: Description, side: str) -> list[str]:
    symbols, rows = description.symbols(side), our_rows(description, side)
    names = {BOS: PAD, SPARE_BOS: BOS} if len(rows) < len(symbols) else {}
    return [names.get(symbols[row], symbols[row]) for row in rows]


def in_our_order(table: Tensor, theirs: list[str]) -> Tensor:
    """Reorder a matrix [V, C] or a bias [V] whose rows have the symbols `theirs`."""
    _, moved = our_symbols(theirs)
    specials = [moved.get(symbol, 0) for symbol in SPECIAL_SYMBOLS]
    ordered = table[torch.tensor(specials + sorted(set(range(len(table))) - set(moved.values())))]
    ordered[SPECIAL_SYMBOLS.index(PAD)] = _NEVER if table.dim() == 1 else 0
    return ordered
