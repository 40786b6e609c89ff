"""How long a translation may grow, alike in validation and in every way of translating."""

USUAL_MAX_LENGTH = 200  # fairseq-generate's default


def max_length_for(source_tokens: int) -> int:
    """Allow at least twice the source, in steps, so that the rest of the batch plays no part."""
    return USUAL_MAX_LENGTH * max(1, -(-2 * source_tokens // USUAL_MAX_LENGTH))
