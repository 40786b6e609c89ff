"""Two ways to write any text in symbols for the bytes of its UTF-8: GPT-2's and SentencePiece's."""

from collections.abc import Iterable, Mapping

_VISIBLE = {*range(0x21, 0x7F), *range(0xA1, 0x100)} - {0xAD}
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]

BYTE_OF_SYMBOL = {chr(byte): byte for byte in sorted(_VISIBLE)} | {
    chr(256 + rank): byte for rank, byte in enumerate(_HIDDEN)
}
BYTE_SPACE = "Ġ"
BYTE_OF_PIECE = {f"<0x{byte:02X}>": byte for byte in range(256)}
"""With byte fallback, SentencePiece spells in these the characters that it lacks."""


def decode_bytes(symbols: Iterable[str], byte_of: Mapping[str, int]) -> str:
    """Return the text that `symbols` spell. A broken character becomes U+FFFD."""
    parts = (bytes([byte_of[s]]) if s in byte_of else s.encode() for s in symbols)
    return b"".join(parts).decode(errors="replace")
