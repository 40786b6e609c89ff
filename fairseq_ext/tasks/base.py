"""What all our tasks share: they describe their models, so that a checkpoint needs no flag."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from fairseq import utils
from fairseq.criterions import FairseqCriterion
from fairseq.data import Dictionary, FairseqDataset
from fairseq.models import ARCH_CONFIG_REGISTRY, BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig
from torch import Tensor

from fairseq_ext.allocator import keep_freed_memory
from fairseq_ext.callbacks.base import CALLBACKS, Callback
from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Origin, Training
from fairseq_ext.callbacks.meters import Log
from fairseq_ext.checkpoints.inheriting import inherit_framing, inherit_shape
from fairseq_ext.checkpoints.matching import inherit_flags
from fairseq_ext.checkpoints.restoring import Restoration
from fairseq_ext.criterions.distillation import distillation_conflicts
from fairseq_ext.data.batch import Batch
from fairseq_ext.data.mixture import Mixture
from fairseq_ext.data.subwords import Coder, CommandBpe, PlainFormsFirst
from fairseq_ext.data.vocabulary import make_dictionary, refill
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.description import Description
from fairseq_ext.models.base import DeepModel, skips_layers
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.conflicts import misspelt_keys
from fairseq_ext.models.flags import Section, values_of
from fairseq_ext.models.presets import INHERITED
from fairseq_ext.training import fused_adam, pair_losses
from fairseq_ext.training.runner import Runner

logger = logging.getLogger(__name__)


def _after_loading(task_flags: Section, model: BaseFairseqModel, _: object) -> None:
    for kind in CALLBACKS.values():
        kind.after_loading(model, task_flags)


class CallbackTask(FairseqTask):
    stacks: tuple[str, ...] = STACKS
    """Our Transformer has these stacks under this task."""

    def __init__(self, cfg: DictConfig, description: Description) -> None:
        super().__init__(cfg)
        self.description = self._description_of_data = description
        self.dictionaries = (
            make_dictionary(description.symbols("encoder")),
            make_dictionary(description.symbols("decoder")),
        )
        self.pairs = description.pairs
        """These are the pairs at hand: all in training, and those that flags select afterwards."""
        self.runner: Runner | None = None
        self.model_reads_pairs = False
        self._descriptions: dict[BaseFairseqModel, Description] = {}

    @staticmethod
    def data_folder(cfg: DictConfig) -> Path:
        if not cfg.data:
            raise UserError("name a data-bin (task.data under Hydra)")
        return Path(utils.split_paths(cfg.data)[0])

    @property
    def source_dictionary(self) -> Dictionary:
        return self.dictionaries[0]

    @property
    def target_dictionary(self) -> Dictionary:
        return self.dictionaries[1]

    @property
    def is_training(self) -> bool:
        return self.runner is not None

    @property
    def callbacks(self) -> list[Callback]:
        return [] if self.runner is None else self.runner.callbacks

    def whole_configuration(self) -> DictConfig | None:
        """fairseq hands a task only its own section, which still knows its parent."""
        root = self.cfg._get_parent() if isinstance(self.cfg, DictConfig) else None
        return root if isinstance(root, DictConfig) and "optimization" in root else None

    def training_conflicts(self, training: Training) -> Iterator[str]:
        """Yield the conflicts of the task's own flags."""
        yield from distillation_conflicts(training)
        model, criterion = training.blueprint, training.settings.criterion
        is_transformer = "transformer" in str(model.architecture)  # an LSTM ignores the cut-off
        is_adaptive = is_transformer and model.values.get("adaptive_softmax_cutoff")
        if is_adaptive and "cross_entropy" in criterion:
            yield f"--adaptive-softmax-cutoff needs --criterion adaptive_loss, not {criterion}"
        if self.cfg.get("depth") is not None:
            yield "--depth is for decoding; to train, give --train-depths or --target-layers"
        for folder in utils.split_paths(values_of(self.cfg).get("data") or ""):
            if folder and not Path(folder).is_dir():
                yield f"there is no data-bin at {folder}, which a later epoch would read"

    def build_model(self, cfg: Section, from_checkpoint: bool = False) -> BaseFairseqModel:
        command, blueprint = self.whole_configuration(), Blueprint(cfg, self.stacks)
        if command is not None:  # the process is one of fairseq's commands, and no user's program
            keep_freed_memory()
        if command is None or from_checkpoint:
            refuse("cannot build this model", self._settle_flags(blueprint, None))
            model = self._build(cfg, from_checkpoint)
            model.register_load_state_dict_post_hook(partial(_after_loading, self.cfg))
            return model

        data = values_of(self.cfg).get("data") or ""
        restoration = Restoration.find(command.checkpoint, self.description, data)
        origin = restoration.origin if restoration else None
        if restoration is not None:
            self._adopt(inherit_framing(self.description, restoration.origin))
            restoration.new = self.description
        is_finetuning = bool(command.checkpoint.finetune_from_model)
        conflicts = self._settle_hydra_keys(blueprint)
        conflicts += self._settle_flags(blueprint, origin, is_finetuning)
        runner = Runner(self, command, blueprint, restoration, self.description)
        conflicts += [*self.training_conflicts(runner.training), *runner.conflicts()]
        refuse("cannot train with these flags", conflicts)
        for callback in runner.callbacks:
            callback.describe(self.description)
        self._adopt(self.description)  # a callback may have changed its language tokens
        model = self._build(cfg, from_checkpoint)
        if restoration is not None:
            refuse(f"cannot start from {restoration.origin.path}", restoration.conflicts(blueprint))
        if skips_layers(model, cfg):
            command.distributed_training.find_unused_parameters = True
        runner.attach(model)
        self.runner = runner
        return model

    def _settle_flags(
        self, blueprint: Blueprint, origin: Origin | None, is_finetuning: bool = False
    ) -> list[str]:
        """Fill in the flags of our Transformer, and return their conflicts."""
        if not blueprint.is_our_transformer:
            return []
        kinds = CALLBACKS.values()
        ARCH_CONFIG_REGISTRY[blueprint.architecture](blueprint.flags)
        if origin is not None:
            if is_finetuning or blueprint.architecture == INHERITED:
                inherit_shape(blueprint, origin)
            inherit_flags(blueprint, origin)
        blueprint.forget_given()
        for kind in kinds:
            kind.complete_model_flags(blueprint, origin)
        conflicts = [*self.fit_transformer(blueprint), *blueprint.conflicts(self)]
        return conflicts + [each for kind in kinds for each in kind.model_conflicts(blueprint)]

    def _settle_hydra_keys(self, blueprint: Blueprint) -> list[str]:
        """Under Hydra no parser has checked the names, or given the model the task's flags."""
        if not blueprint.is_our_transformer or "task" in blueprint.values:
            return []
        known = [*blueprint.names, "_name", "arch"]
        misspelt = list(misspelt_keys("model", blueprint.values, known))
        for name in {"max_source_positions", "max_target_positions"} - set(blueprint.values):
            blueprint.update({name: values_of(self.cfg).get(name)})
        return misspelt

    def fit_transformer(self, blueprint: Blueprint) -> list[str]:
        """Adjust our Transformer's flags to this task, and return those that do not fit it."""
        return []

    def _build(self, cfg: Section, from_checkpoint: bool) -> BaseFairseqModel:
        model = self.make_model(cfg, from_checkpoint)
        for kind in CALLBACKS.values():
            kind.shape_model(model, self.description)
        self.model_reads_pairs = isinstance(model, DeepModel)
        self._descriptions[model] = self.description
        return model

    def make_model(self, cfg: Section, from_checkpoint: bool) -> BaseFairseqModel:
        return super().build_model(cfg, from_checkpoint)

    def make_dataset(self, split: str, epoch: int, combine: bool) -> FairseqDataset:
        raise NotImplementedError

    def is_trained_on(self, split: str) -> bool:
        return self.runner is not None and split == self.runner.settings.train_subset

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **_: object) -> None:
        is_first = split not in self.datasets
        dataset = self.datasets[split] = self.make_dataset(split, epoch, combine)
        if is_first and self.is_trained_on(split) and isinstance(dataset, Mixture):
            dataset.log_shares()

    def probe_dataset(self, split: str) -> FairseqDataset:
        """Return a copy of a split for measurements, at an epoch that training never has."""
        dataset = self.make_dataset(split, 1, combine=self.is_trained_on(split))
        dataset.set_epoch(0)
        return dataset

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: FairseqDataset,
        max_positions: int | tuple[int, int] | None = None,
        ignore_invalid_inputs: bool = False,
    ) -> np.ndarray:
        kept = super().filter_indices_by_size(indices, dataset, max_positions, True)
        if len(kept) < len(indices) and not ignore_invalid_inputs:
            first = np.setdiff1d(indices, kept)[0]
            where = f", first {dataset.place(first)}" if isinstance(dataset, Mixture) else ""
            raise UserError(
                f"{len(indices) - len(kept)} sentences are longer than the {max_positions} tokens "
                f"that the model takes{where}; pass --skip-invalid-size-inputs-valid-test"
            )
        return kept

    def build_bpe(self, args: DictConfig | None) -> Coder | None:
        given = super().build_bpe(args)
        if given is not None or not self.description.splits_words:
            return given
        run = self.whole_configuration()
        already_joined = run is not None and run.common_eval.post_process == "sentencepiece"
        return CommandBpe(self.description, already_joined)

    def build_tokenizer(self, args: DictConfig | None) -> Coder | None:
        given = super().build_tokenizer(args)
        return given and PlainFormsFirst(given, self.description)

    def optimizer_step(
        self, optimizer: FairseqOptimizer, model: BaseFairseqModel, update_num: int
    ) -> None:
        if fused_adam.can_fuse(optimizer):
            fused_adam.fused_step(optimizer)
        else:
            super().optimizer_step(optimizer, model, update_num)

    def valid_step(
        self, sample: Batch, model: BaseFairseqModel, criterion: FairseqCriterion
    ) -> tuple[Tensor, int, Log]:
        step = partial(super().valid_step, model=model, criterion=criterion)
        loss, sample_size, log = step(sample)
        if len(self.pairs) > 1:
            log.update(pair_losses.measure(self, sample, log, lambda part: step(part)[2]))
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: list[Log], criterion: FairseqCriterion) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        pair_losses.log(self, logging_outputs)

    def state_dict(self) -> Mapping[str, object]:
        return self.description.to_state()

    def load_state_dict(self, state_dict: dict[str, object]) -> None:
        """At inference, take the languages and the vocabulary of the next model to be built."""
        stored = Description.from_state(state_dict) or self._description_of_data
        if stored.task != self.description.task:
            raise UserError(f"this checkpoint needs --task {stored.task}")
        if not self.description.domains.items() <= stored.domains.items():
            raise UserError(f"this checkpoint has other domains or data: {stored.domains}")
        words = stored.source_words, stored.target_words
        if any(
            (each.source_words, each.target_words) != words for each in self._descriptions.values()
        ):
            raise UserError("the models of an ensemble must have the same vocabulary")
        self._adopt(stored)

    def _adopt(self, description: Description) -> None:
        for side, dictionary in zip(STACKS, self.dictionaries, strict=True):
            refill(dictionary, description.symbols(side))
        self.description = description
