"""What a callback knows of the run that it takes part in."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq.tasks import FairseqTask

from fairseq_ext.formats.description import Description
from fairseq_ext.methods.pruning.blocks import Cut
from fairseq_ext.models.flags import Section

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

    from fairseq_ext.callbacks.base import Callback


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The stock flags that callbacks need, under fairseq's names. A limit of 0 means none."""

    task: str
    criterion: str
    seed: int
    log_interval: int
    tensorboard_logdir: str | None
    save_dir: Path
    max_update: int
    max_epoch: int
    max_tokens: int | None
    batch_size: int | None
    train_subset: str
    valid_subset: str
    amp: bool
    workers: int
    is_first_worker: bool


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The checkpoint that a run starts from."""

    path: Path
    resuming: bool
    """The run goes on where the checkpoint stopped. Otherwise it only takes the weights."""
    updates: int
    model_flags: Mapping[str, Any]
    description: Description | None
    has_scaled_moments: bool
    """Version 0.1.0 wrote it, whose optimiser saw some gradients times their --*-lr-scale."""


@dataclass(kw_only=True)
class Training:
    settings: Settings
    task: FairseqTask
    description: Description | None
    """Only our own tasks have one."""
    task_flags: Section
    model_flags: Section
    criterion_flags: Section
    origin: Origin | None
    callbacks: list["Callback"] = field(default_factory=list)
    """These are the callbacks that are on, in the order in which their hooks run."""
    cutting: Callable[[Mapping[str, Cut]], AbstractContextManager[None]] = field(init=False)
    """From `on_start`, this brackets a cut of the named parameters, which the trainer follows."""

    @property
    def resumed(self) -> Origin | None:
        return self.origin if self.origin is not None and self.origin.resuming else None

    @contextmanager
    def around(self, hook: Callable[["Callback"], AbstractContextManager[None]]) -> Iterator[None]:
        """Enter that hook of every callback, with the first callback outermost."""
        with ExitStack() as brackets:
            for callback in self.callbacks:
                brackets.enter_context(hook(callback))
            yield

    def board(self, name: str) -> "SummaryWriter | None":
        """Open a TensorBoard run of that name, if ``--tensorboard-logdir`` is given."""
        if not self.settings.tensorboard_logdir:
            return None
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(str(Path(self.settings.tensorboard_logdir, name)))
