"""Steers fairseq's choice of the best checkpoint and its ``--patience``."""

import logging
import sys

from omegaconf import DictConfig

from fairseq_ext.checkpoints.restoring import Patience

logger = logging.getLogger(__name__)

_UNRANKED = "best_from_commit"


class Ranking:
    """`flags` is the checkpoint section of fairseq's configuration, which this changes."""

    def __init__(self, flags: DictConfig) -> None:
        self.flags, self.metric = flags, flags.best_checkpoint_metric

    def count_next_validation(self) -> None:
        self.flags.best_checkpoint_metric = self.metric

    def pass_over(self, stats: dict[str, object]) -> None:
        """Keep this validation from ranking a checkpoint and from spending patience.

        fairseq does neither if the score that it looks up is None. Pointing it at another key
        leaves the real scores in the log.
        """
        stats[_UNRANKED] = None
        self.flags.best_checkpoint_metric = _UNRANKED

    def patience(self) -> Patience | None:
        count = _early_stopping()
        if count.get("best") is None:
            return None
        best = float(count["best"])
        return Patience(metric=self.metric, best=best, validations_since=int(count["num_runs"]))

    def resume(self, stored: Patience | None) -> bool:
        """Go on counting from `stored`, and return whether any patience is left."""
        if stored is None or stored["metric"] != self.metric or self.flags.reset_meters:
            return True
        _early_stopping().update(best=stored["best"], num_runs=stored["validations_since"])
        is_spent = 0 < self.flags.patience <= stored["validations_since"]
        if is_spent:
            logger.info("this run has stopped early; raise --patience to train it further")
        return not is_spent


def _early_stopping() -> dict[str, float]:
    """fairseq counts patience in the attributes of a function, and saves none of them."""
    for name in ("__main__", "fairseq_cli.train"):
        if (function := getattr(sys.modules.get(name), "should_stop_early", None)) is not None:
            return vars(function)
    return {}
