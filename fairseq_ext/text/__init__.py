"""Lines, subwords, tokenisers and language codes, without torch."""
