"""Runs the command lines of fairseq's latent-depth example on our model."""

from dataclasses import dataclass
from typing import Any

from fairseq import utils
from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task
from omegaconf import DictConfig

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.depth.checks import STOCK_CRITERIA
from fairseq_ext.callbacks.depth.flags import GateFlags, RegulariserConfig
from fairseq_ext.criterions.config import LatentDepthCriterionConfig
from fairseq_ext.criterions.latent_depth import LatentDepthCriterion
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import EXAMPLE_TASK
from fairseq_ext.models.config import MethodConfig
from fairseq_ext.models.flags import Section, option, read_flags
from fairseq_ext.models.transformer import MODEL_NAME
from fairseq_ext.tasks.translation import ExtTranslationTask
from fairseq_ext.tasks.translation_config import ExtTranslationConfig

# The example's README names the second, and a stock preset has filled in its sizes by now.
_STOCK_ARCHITECTURES = ("multilingual_transformer", "multilingual_transformer_iwslt_de_en")


@dataclass
class ExampleConfig(RegulariserConfig, GateFlags, MethodConfig, ExtTranslationConfig):
    """The example's task owns the flags of the gates and of their regularisers too."""

    left_pad_source: Any = option("True", "pad the source on the left: True or False")
    left_pad_target: Any = option("False", "pad the target on the left: True or False")
    sampling_temperature: float = option(
        float("inf"), "sample pairs in proportion to size^(1/T); by default evenly"
    )
    share_encoders: bool = option(False, "always so here")
    share_decoders: bool = option(False, "always so here")
    share_encoder_embeddings: bool = option(False, "always so here")
    share_decoder_embeddings: bool = option(False, "always so here")


@register_task(EXAMPLE_TASK, dataclass=ExampleConfig)
class ExampleTask(ExtTranslationTask):
    @classmethod
    def setup_task(cls, cfg: DictConfig, **kwargs: object) -> ExtTranslationTask:
        for name in ("left_pad_source", "left_pad_target"):
            setattr(cfg, name, utils.eval_bool(str(getattr(cfg, name))))
        return super().setup_task(cfg, **kwargs)

    def build_model(self, cfg: Section, from_checkpoint: bool = False) -> BaseFairseqModel:
        self._translate_flags(Blueprint(cfg))
        model = super().build_model(cfg, from_checkpoint)
        if self.runner is not None:
            # The example's update holds a batch of --max-tokens for each pair.
            optimization = self.runner.cfg.optimization
            optimization.update_freq = [n * len(self.pairs) for n in optimization.update_freq]
        return model

    def _translate_flags(self, blueprint: Blueprint) -> None:
        given = blueprint.values
        if given.get("arch") in _STOCK_ARCHITECTURES:
            if len(self.pairs) > 1 and not (given["share_encoders"] and given["share_decoders"]):
                raise UserError("all pairs use one model: pass --share-encoders --share-decoders")
            blueprint.update({"arch": MODEL_NAME, "_name": MODEL_NAME})
        if given.get("target_layers") == -1:  # the example's "no target"
            blueprint.update({"target_layers": None})

    def build_criterion(self, cfg: DictConfig) -> FairseqCriterion:
        if getattr(cfg, "_name", None) not in STOCK_CRITERIA:
            return super().build_criterion(cfg)
        return LatentDepthCriterion(read_flags(LatentDepthCriterionConfig, self.cfg, cfg), self)
