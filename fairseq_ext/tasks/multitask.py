"""Task ``ext_multitask``: networks of different domains, trained in the same updates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Optional

from fairseq import metrics
from fairseq.criterions import FairseqCriterion
from fairseq.logging.meters import MetersDict
from fairseq.tasks import register_task
from omegaconf import II, DictConfig
from torch import nn

from fairseq_ext.callbacks.config import CallbackConfig
from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.meters import Log, as_numbers
from fairseq_ext.data.steps import Steps
from fairseq_ext.domains.base import DOMAINS, Domain
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import MULTITASK, Description
from fairseq_ext.models.flags import option, read_flags
from fairseq_ext.tasks.base import CallbackTask


@dataclass
class MultitaskConfig(CallbackConfig):
    domains: Optional[str] = option(None, "each with its data, as in image=cifar,text=ptb,dna=sp1")
    domain_batch_sizes: Optional[str] = option(None, "to change some, as in image=64,dna=16")
    seed: int = II("common.seed")


@register_task(MULTITASK, dataclass=MultitaskConfig)
class ExtMultitaskTask(CallbackTask):
    @classmethod
    def setup_task(cls, cfg: DictConfig, **kwargs: object) -> "ExtMultitaskTask":
        task = cls(cfg, Description(pairs=[], source_words=[], target_words=[], task=MULTITASK))
        task.description.domains = {name: each.outputs for name, each in task.domains.items()}
        return task

    @cached_property
    def flags(self) -> MultitaskConfig:
        return read_flags(MultitaskConfig, self.cfg)

    @cached_property
    def domains(self) -> dict[str, Domain]:
        paths = _assignments("--domains", self.flags.domains)
        if not paths:
            raise UserError("name the domains and their data, as in --domains image=cifar,dna=sp1")
        domains = {name: _kind(name)(Path(paths[name]).expanduser()) for name in sorted(paths)}
        for name, size in _assignments(
            "--domain-batch-sizes", self.flags.domain_batch_sizes
        ).items():
            if name not in DOMAINS or not size.isdecimal() or not int(size):
                raise UserError(f"--domain-batch-sizes {name}={size} needs a domain and a count")
            if name in domains:  # a model may be scored on fewer domains than it was trained on
                domains[name].batch_size = int(size)
        return domains

    @property
    def _domains_to_learn(self) -> dict[str, Domain]:
        earlier = self.description.earlier_tasks
        return {name: domain for name, domain in self.domains.items() if name not in earlier}

    def networks(self) -> dict[str, nn.Module]:
        return {name: _kind(name).network(n) for name, n in self.description.domains.items()}

    def training_conflicts(self, training: Training) -> Iterator[str]:
        yield from super().training_conflicts(training)
        settings, architecture = training.settings, training.blueprint.architecture
        for name, switch in ((architecture, "--arch"), (settings.criterion, "--criterion")):
            if name != "multitask":
                yield f"--task {MULTITASK} needs {switch} multitask"
        if settings.batch_size != 1 or settings.max_tokens:
            yield "pass --batch-size 1, for one batch of each domain, sized by --domain-batch-sizes"

    def make_dataset(self, split: str, epoch: int, combine: bool) -> Steps:
        if split not in ("train", "valid", "test"):
            raise UserError(f"a domain has the splits train, valid and test, not '{split}'")
        if self.is_training and split == "train":
            return Steps(self._domains_to_learn, split, self.flags.seed, augment=True)
        return Steps(self.domains, split, None)

    def probe_dataset(self, split: str) -> Steps:
        return Steps(self._domains_to_learn, split, self.flags.seed + 1)

    def has_sharded_data(self, split: str) -> bool:
        return False

    def reduce_metrics(self, logging_outputs: list[Log], criterion: FairseqCriterion) -> None:
        keys = {key for log in logging_outputs for key in log}
        totals = as_numbers({key: sum(log.get(key, 0) for log in logging_outputs) for key in keys})

        def total(key: str) -> float:
            return float(totals.get(key, 0))

        for name, domain in self.domains.items():
            if count := total(f"{name}/count"):
                metrics.log_scalar(f"{name}_loss", total(f"{name}/loss") / count, count, round=4)
                metrics.log_scalar(f"_{name}_score", total(f"{name}/score") / count, count)
                metrics.log_derived(f"{name}_{domain.metric}", partial(_metric, name, domain))
        metrics.log_derived("loss", partial(_summed_loss, list(self.domains)), priority=1)


def _metric(name: str, domain: Domain, meters: MetersDict) -> float:
    return round(domain.summarise(meters[f"_{name}_score"].avg), 4)


def _summed_loss(names: list[str], meters: MetersDict) -> float:
    return round(sum(meters[key].avg for n in names if (key := f"{n}_loss") in meters), 4)


def _kind(name: str) -> type[Domain]:
    if name not in DOMAINS:
        raise UserError(f"there is no domain '{name}'; there are {', '.join(DOMAINS)}")
    return DOMAINS[name]


def _assignments(switch: str, text: str | None) -> dict[str, str]:
    items = [item.strip().partition("=") for item in (text or "").split(",") if item.strip()]
    if not all(name and value for name, _, value in items):
        raise UserError(f"{switch} takes name=value items between commas, not '{text}'")
    return {name: value for name, _, value in items}
