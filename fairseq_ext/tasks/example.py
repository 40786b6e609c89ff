"""Runs the command lines of fairseq's latent-depth example on our model."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from fairseq import utils
from fairseq.tasks import register_task

from fairseq_ext.criterions.config import LatentDepthCriterionConfig, regulariser_conflicts
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import EXAMPLE_TASK
from fairseq_ext.methods.depth.schedule import NEVER, Schedule
from fairseq_ext.models.config import gate_schedule
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.tasks import checks
from fairseq_ext.tasks.example_config import ExampleConfig
from fairseq_ext.tasks.translation import ExtTranslationTask

logger = logging.getLogger(__name__)

# The example's README names the second, and a stock preset has filled in its sizes by now.
_STOCK_ARCHITECTURES = ("multilingual_transformer", "multilingual_transformer_iwslt_de_en")
_STOCK_CRITERIA = ("cross_entropy", "label_smoothed_cross_entropy")


@register_task(EXAMPLE_TASK, dataclass=ExampleConfig)
class ExampleTask(ExtTranslationTask):
    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> ExtTranslationTask:
        for name in ("left_pad_source", "left_pad_target"):
            setattr(cfg, name, utils.eval_bool(str(getattr(cfg, name))))
        return super().setup_task(cfg, **kwargs)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if getattr(cfg, "arch", None) in _STOCK_ARCHITECTURES:
            if len(self.pairs) > 1 and not (cfg.share_encoders and cfg.share_decoders):
                raise UserError("all pairs use one model: pass --share-encoders --share-decoders")
            cfg.arch = cfg._name = MODEL_NAME
        if getattr(cfg, "target_layers", None) == -1:  # the example's "no target"
            cfg.target_layers = None
        model = super().build_model(cfg, from_checkpoint)
        if self.is_training:
            # The example's update holds a batch of --max-tokens for each pair.
            optimization = self._run.optimization
            optimization.update_freq = [n * len(self.pairs) for n in optimization.update_freq]
        return model

    def gate_conflicts(self, args: Namespace, run: Any) -> Iterator[str]:
        if getattr(run.criterion, "_name", None) in _STOCK_CRITERIA:
            yield from regulariser_conflicts(self.cfg)
        else:
            yield from checks.criterion_conflicts(run)
        if args.commit_update is not None:
            yield from checks.schedule_conflicts(args, run)
        elif self.default_schedule(args, run).commit_update == NEVER and not args.soft_select:
            logger.warning(
                "the gates will never be committed, as in the example; with --commit-update the "
                "weights settle on the layers that are kept, and train faster"
            )

    def default_schedule(self, args: Namespace, run: Any) -> Schedule:
        """The example's commands need no --max-update, and know no commit."""
        usual = super().default_schedule(args, run)
        fits = 0 < usual.commit_update >= gate_schedule(args, usual).soft_update
        return usual if fits else usual._replace(commit_update=NEVER)

    def build_criterion(self, cfg: Any) -> Any:
        if getattr(cfg, "_name", None) not in _STOCK_CRITERIA:
            return super().build_criterion(cfg)
        ours: Any = LatentDepthCriterionConfig()
        for given in (self.cfg, cfg):
            vars(ours).update({name: given[name] for name in vars(ours) if name in given})
        return LatentDepthCriterion(ours, self)
