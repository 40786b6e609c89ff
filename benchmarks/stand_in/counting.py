"""The waits of each update of training, and of a step of decoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from benchmarks.stand_in.waits import Waits, recorded

if TYPE_CHECKING:
    from fairseq_ext.serving.engine import Engine, Tokens
    from fairseq_ext.text.languages import Pair


@contextmanager
def by_update() -> Iterator[list[Waits]]:
    """Record each step that fairseq's trainer takes in this process."""
    from fairseq.trainer import Trainer

    updates, step = [], Trainer.train_step

    def recorded_step(*args: Any, **kwargs: Any) -> Any:
        with recorded() as waits:
            updates.append(waits)
            return step(*args, **kwargs)

    with patch.object(Trainer, "train_step", recorded_step):
        yield updates


def of_a_decoding_step(
    engine: "Engine", sentences: list["Tokens"], pair: "Pair", beam: int
) -> tuple[float, float]:
    """Return our reads and all reads, from the difference between a short and a long output."""
    from fairseq_ext.serving.engine import SearchSettings

    def decode(length: int) -> Waits:
        with recorded() as waits:
            engine.decode(sentences, pair, SearchSettings(beam, 1, length, length))
        return waits

    decode(2)  # what is read only once is then on the host
    steps = 4
    short, long = decode(2), decode(2 + steps)
    return (long.ours - short.ours) / steps, (len(long.reads) - len(short.reads)) / steps
