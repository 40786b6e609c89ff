"""The settings on which a run's weights depend, and how those of two starts differ."""

import ast
import math
import re
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fairseq.registry import REGISTRIES

from fairseq_ext.models.flags import flag, values_of

_SECTIONS = (
    "common dataset optimization optimizer lr_scheduler criterion task ema checkpoint model "
    "callbacks"
)
_ONLY = {
    "common": r"seed|(memory_efficient_)?[fb][fp]16|amp",
    "checkpoint": r"(maximize_)?best_checkpoint_metric",
}
"""The other flags of these sections are about logs, memory and files."""

_NO_EFFECT = re.compile(
    r".*valid.*|eval_.*|report_accuracy|log_.*|lca(_.*)?|compile_.*|.*_activations|accept_changes"
    r"|num_workers|data_buffer_size|dataset_impl|gen_subset|num_shards|shard_id|tpu|use_old_adam"
    r"|stop_time_hours|stop_min_lr|min_params_to_wrap"
)
_COMPARED_OTHERWISE = re.compile(
    r"data|domains|teacher|lang_pairs|source_lang|target_lang"
    r"|max_update|max_epoch|max_tokens|batch_size|update_freq"
)
_ADJUSTABLE = re.compile(r"(model|ema|checkpoint)\..*|common\.(?!seed).*|task\.max_.*_positions")
"""These may change while there are updates left. The model's other flags have their own check."""

_INHERITED = re.compile(
    r"callbacks\..*|task\.muir_(context|lr_scale|generation|warmup|stop_update)"
)
"""A resumed run keeps these where they are not given again."""

_KEPT_ITS_DEFAULT = re.compile(
    r"(common|dataset|optimization|optimizer|lr_scheduler|callbacks)\..*"
    r"|criterion\.(_name|label_smoothing)|model\.dropout"
)
_ROUNDING = 0.01  # of an update's size, where the workers do not divide it


@dataclass(frozen=True)
class RunSettings:
    flags: dict[str, object]
    """They are named by section and key, as in ``optimization.lr``."""
    max_update: int
    update_freq: list[int]
    batch: dict[str, int]
    """The tokens and the sentences that all workers together take at a time, where limited."""

    @classmethod
    def read(cls, cfg: Mapping[str, Any], model_flags: list[str]) -> "RunSettings":
        """`cfg` is fairseq's configuration, of a command or from a checkpoint."""
        sections = {name: _own_values(name, cfg.get(name)) for name in _SECTIONS.split()}
        sections["model"] = {name: sections["model"].get(name) for name in model_flags}
        flags = {
            f"{name}.{key}": _plain(value)
            for name, section in sections.items()
            for key, value in section.items()
            if re.fullmatch(_ONLY.get(name, ".*"), key)
            and not (_NO_EFFECT.fullmatch(key) or _COMPARED_OTHERWISE.fullmatch(key))
        }
        workers = cfg["distributed_training"]["distributed_world_size"]
        limits = {"tokens": "max_tokens", "sentences": "batch_size"}
        return cls(
            flags,
            sections["optimization"]["max_update"],
            list(sections["optimization"]["update_freq"]),
            {unit: workers * (sections["dataset"][key] or 0) for unit, key in limits.items()},
        )

    @classmethod
    def of_earlier_release(cls, cfg: Mapping[str, Any]) -> "RunSettings":
        """Leave out the flags whose defaults may have changed since then."""
        every = cls.read(cfg, ["dropout"])
        flags = {k: v for k, v in every.flags.items() if _KEPT_ITS_DEFAULT.fullmatch(k)}
        return replace(every, flags=flags)

    def inheriting(self, old: "RunSettings") -> "RunSettings":
        omitted = (name for name in old.flags if self.flags.get(name) is None)
        kept = {name: old.flags[name] for name in omitted if _INHERITED.fullmatch(name)}
        return replace(self, flags=self.flags | kept)

    def batches_an_update(self, epoch: int) -> int:
        return self.update_freq[min(epoch, len(self.update_freq)) - 1]

    def changes_since(self, old: "RunSettings", is_finished: bool) -> Iterator[str]:
        for name, now in self.flags.items():
            is_added = name not in old.flags
            if is_added and not name.startswith("callbacks."):  # which holds only given flags
                continue
            was = old.flags.get(name)
            may_change = is_added or _ADJUSTABLE.fullmatch(name) or self._follows_length(old, name)
            if was != now and (is_finished or not may_change):
                section, _, key = name.partition(".")
                shown = flag(section if key == "_name" else key)
                yield f"{shown} was {_shown(was)}, and is now {_shown(now)}"
        for epoch in range(1, 1 + max(len(self.update_freq), len(old.update_freq))):
            for unit in self.batch:
                before, after = (s.batch[unit] * s.batches_an_update(epoch) for s in (old, self))
                if not math.isclose(before, after, rel_tol=_ROUNDING):
                    yield (
                        f"an update had {before or 'any number of'} {unit}, and now has "
                        f"{after or 'any number'} (workers x --update-freq x the size of a batch)"
                    )

    def _follows_length(self, old: "RunSettings", name: str) -> bool:
        """Tell whether this part of the rate's schedule was stretched along with the run."""
        was, now = old.flags.get(name), self.flags[name]
        if not name.startswith("lr_scheduler.") or old.max_update in (0, self.max_update):
            return False
        if name.endswith(".total_num_update"):
            return True
        ratio = self.max_update / old.max_update
        return type(was) is type(now) is int and abs(now - was * ratio) <= max(1, ratio)


def _plain(value: object) -> object:
    """Give one form to what flags and configs spell differently, such as Adam's betas."""
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value if isinstance(value, int | float | None) else str(value)


def _shown(value: object) -> object:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "not set" if value is None else value


def _own_values(name: str, section: object) -> dict[str, Any]:
    """The section of an older kind of optimiser or criterion holds every flag of the command."""
    values = dict(values_of(section))
    if name not in REGISTRIES or "save_dir" not in values:
        return values
    parser = ArgumentParser()
    REGISTRIES[name]["registry"][values["_name"]].add_args(parser)
    return {key: values.get(key) for key in ("_name", *values_of(parser.parse_args([])))}
