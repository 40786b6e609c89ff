"""The ``fairseq-ext`` command. Each file parses and prints, and imports its work lazily."""
