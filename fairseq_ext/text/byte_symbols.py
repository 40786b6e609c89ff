"""GPT-2's way of writing any text in 256 visible characters, one for each byte of its UTF-8."""

_VISIBLE = {*range(0x21, 0x7F), *range(0xA1, 0x100)} - {0xAD}
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]

BYTE_OF_SYMBOL = {chr(byte): byte for byte in sorted(_VISIBLE)} | {
    chr(256 + rank): byte for rank, byte in enumerate(_HIDDEN)
}
BYTE_SPACE = "Ġ"


def decode_bytes(symbols: str) -> str:
    """Return the text that `symbols` spell. A broken character becomes U+FFFD."""
    parts = (bytes([BYTE_OF_SYMBOL[s]]) if s in BYTE_OF_SYMBOL else s.encode() for s in symbols)
    return b"".join(parts).decode(errors="replace")
