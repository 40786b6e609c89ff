"""What a callback knows of the run that it takes part in."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.formats.description import Description
from fairseq_ext.models.flags import Section
from fairseq_ext.surgery.blocks import Cut

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The stock flags that callbacks need, under fairseq's names. A limit of 0 means none."""

    task: str
    criterion: str
    optimizer: str
    lr: float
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
    disable_validation: bool
    best_checkpoint_metric: str
    maximize_best_checkpoint_metric: bool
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
    model_flags: Mapping[str, object]
    description: Description | None
    has_scaled_moments: bool
    """Version 0.1.0 wrote it, whose optimiser saw some gradients times their --*-lr-scale."""


class Peer(Protocol):
    """A callback may ask this much of another. `Callback` says what each hook means."""

    @property
    def flags(self) -> FairseqDataclass: ...
    def record(self) -> Mapping[str, object]: ...
    def is_settled(self) -> bool: ...
    def around_probe(self) -> AbstractContextManager[None]: ...
    def around_jump(self) -> AbstractContextManager[None]: ...


@contextmanager
def nested(brackets: Iterable[AbstractContextManager[None]]) -> Iterator[None]:
    """Enter all the `brackets`, with the first outermost."""
    with ExitStack() as stack:
        for bracket in brackets:
            stack.enter_context(bracket)
        yield


@dataclass(kw_only=True)
class Training:
    settings: Settings
    task: FairseqTask
    description: Description | None
    """Only our own tasks have one."""
    blueprint: Blueprint
    task_flags: Section
    criterion_flags: Section
    origin: Origin | None
    callbacks: Sequence[Peer] = ()
    """These are the callbacks that are on, in the order in which their hooks run."""
    cutting: Callable[[Mapping[str, Cut]], AbstractContextManager[None]] = field(init=False)
    """From `on_start`, this brackets a cut of the named parameters, which the trainer follows."""

    @property
    def resumed(self) -> Origin | None:
        return self.origin if self.origin is not None and self.origin.resuming else None

    @property
    def model_flags(self) -> Section:
        return self.blueprint.flags

    def is_given(self, name: str) -> bool:
        """Tell whether any callback has the flag `name` set."""
        return any(getattr(each.flags, name, False) for each in self.callbacks)

    def around(
        self, hook: Callable[[Peer], AbstractContextManager[None]]
    ) -> AbstractContextManager[None]:
        """Enter that hook of every callback, with the first callback outermost."""
        return nested(map(hook, self.callbacks))

    def board(self, name: str) -> "SummaryWriter | None":
        """Open a TensorBoard run of that name, if ``--tensorboard-logdir`` is given."""
        if not self.settings.tensorboard_logdir:
            return None
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(str(Path(self.settings.tensorboard_logdir, name)))
