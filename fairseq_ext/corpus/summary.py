"""What `prepare` reports, and stores in the data-bin's manifest."""

from dataclasses import dataclass, field


@dataclass
class PairSummary:
    """What became of the text of one pair, or of one language."""

    kept: dict[str, int]
    """How many rows each split has."""
    carved: list[str]
    """The splits that were taken out of the training text."""
    dropped: dict[str, int]
    """How many rows were dropped for each reason."""
    first: dict[str, list[str]] = field(default_factory=dict)
    """The first row of each split, as it was read."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """The files from which each split was read."""
    read: int = 0
    """How many records were read, which is the sum of those kept and those dropped."""
    references: dict[str, int] = field(default_factory=dict)
    """How many references each held-out split has, if it has more than one."""


@dataclass
class Summary:
    """A summary records what `prepare` read and wrote."""

    vocabulary: int
    unknown_tokens: int
    """How many tokens of the training split are outside the vocabulary."""
    pairs: dict[str, PairSummary]
    """The two directions of the same files count once."""
    unused: list[str] = field(default_factory=list)
    """The files of RAW that were not read."""
    corpus: str | None = None
    """The public corpus that was recognised, and read as ``extract`` reads it."""
    added_subwords: int = 0
    """How many pieces were added to those of ``--subword-model``."""
    unknown_held_out_tokens: int = 0
    removed_subwords: int = 0
    """How many symbols ``--trim-vocabulary`` removed."""
    unknown_characters: dict[str, int] = field(default_factory=dict)
    """How many sentences hold each character that the vocabulary lacks, in any form."""
    plain_forms: dict[str, str] = field(default_factory=dict)
    """The characters of the text that the vocabulary lacks, with the plain form that each took."""
