"""The one seam through which methods take part in training."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel
from fairseq.optim import FairseqOptimizer
from torch import Tensor

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Origin, Training
from fairseq_ext.callbacks.meters import Log
from fairseq_ext.data.batch import Batch
from fairseq_ext.formats.description import Description
from fairseq_ext.methods.registry import Registry
from fairseq_ext.models.config import MODEL_FLAGS
from fairseq_ext.models.flags import Section
from fairseq_ext.text.languages import Pair


class Callback:
    """A method's whole life cycle. Every hook is optional, and they stand in the order of a run.

    `update` counts the updates completed so far. After an fp16 overflow it comes again.
    """

    flags: FairseqDataclass = FairseqDataclass()
    """A subclass sets this to its own flags' defaults, and each run puts its values here."""
    model_flags: type[FairseqDataclass] | None = None
    """These flags join our Transformer's, so that a checkpoint remembers them."""
    order = 70
    """Lower numbers run first."""
    first_worker_only = False
    needs_whole_weights: str | None = None
    """If set, back ends that shard or average the weights are refused with this name."""
    training: Training

    # Building a model, for training or for inference. Only our own tasks and exports call these.

    @classmethod
    def complete_model_flags(cls, blueprint: Blueprint, origin: Origin | None) -> None:
        """Adjust the flags of our Transformer, which is about to be built."""

    @classmethod
    def model_conflicts(cls, blueprint: Blueprint) -> Iterator[str]:
        """Yield each reason why our Transformer cannot be built with these flags."""
        yield from ()

    @classmethod
    def shape_model(cls, model: BaseFairseqModel, description: Description) -> None:
        """Add to a new model what its flags or its `description` ask for."""

    @classmethod
    def make_plain(
        cls, model: BaseFairseqModel, description: Description, pair: Pair | None
    ) -> None:
        """Give a model whose weights are generated the plain ones of `pair`, and describe it so."""

    @classmethod
    def restate_flags(
        cls, flags: dict[str, object], model: BaseFairseqModel, used: Mapping[str, set[int]] | None
    ) -> None:
        """Correct the `flags` of an export of `model` that has only the `used` layers' weights.

        `used` is None for an export of one pair, which no longer chooses among its layers.
        """

    @classmethod
    def after_loading(cls, model: BaseFairseqModel, task_flags: Section) -> None:
        """Adjust a model that one of fairseq's commands has loaded for inference."""

    # Setting up a run.

    def is_on(self) -> bool:
        """By default, a callback takes part if any of its flags is given."""
        return self.flags != type(self.flags)()

    def conflicts(self) -> Iterator[str]:
        """Yield each reason why the run cannot start, beyond the rules of single flags."""
        yield from ()

    def describe(self, description: Description) -> None:
        """Enter what `shape_model` will need, now and whenever the checkpoint is opened."""

    def on_model(self, model: BaseFairseqModel) -> None:
        """The model is built, but has no weights from a checkpoint yet."""

    def restore(self, weights: dict[str, Tensor], origin: Origin) -> None:
        """Adapt, in place, the `weights` that the model is about to load."""

    def load_state_dict(self, state: Any) -> None:
        """A resumed run gets back what `state_dict` returned."""

    def on_length(self, updates: int) -> None:
        """The run is to take this many updates: --max-update, or else those of --max-epoch."""

    # Training.

    def on_start(
        self, update: int, criterion: FairseqCriterion, optimizer: FairseqOptimizer
    ) -> None:
        """Runs once, when any checkpoint has been loaded and the first batch is at hand."""

    def before_batch(self, update: int) -> None:
        """Runs before each forward pass: several times an update under ``--update-freq``."""

    def loss_terms(self, model: BaseFairseqModel, sample: Batch) -> Mapping[str, Tensor]:
        """Return scalars, by name, to add to the loss of each token of this training batch.

        It runs after the forward pass. Under ``--sentence-avg`` they count for each sentence.
        """
        return {}

    def after_batch(self, optimizer: FairseqOptimizer, sample_size: float) -> None:
        """Runs after each backward pass. A batch that only pads out a worker has size 0."""

    def on_log(self, log: Log) -> None:
        """Receives the criterion's log of a real batch, on this worker.

        Its values may be tensors on the device, where reading one means waiting for it.
        """

    def on_out_of_memory(self) -> None:
        """This worker ran out of memory, and throws away the update's gradients so far."""

    def on_overflow(self) -> None:
        """fp16 overflowed, and the update's gradients are thrown away."""

    def on_gradients(self, norm: float, update: int) -> None:
        """The gradients are summed over workers; `norm` is the one logged as ``gnorm``."""

    def around_update(
        self, optimizer: FairseqOptimizer, update: int
    ) -> AbstractContextManager[None]:
        """Brackets the optimiser's step."""
        return nullcontext()

    def after_update(self, optimizer: FairseqOptimizer, update: int) -> None:
        """The step is done, and `update` now counts it."""

    def after_last_update(self) -> None:
        """The run has reached ``--max-update``."""

    def after_validation(self, stats: dict[str, Any]) -> None:
        """May add to the `stats` that are about to be logged."""

    def is_shippable(self) -> bool:
        """May the model, as it is now, count for the best checkpoint and for ``--patience``?"""
        return True

    def on_save_due(self) -> None:
        """``fairseq-train`` is about to save. Runs on all workers, so they may exchange tensors."""

    def before_save(self) -> None:
        """A checkpoint is about to be written. Runs on the first worker only."""

    def state_dict(self) -> Mapping[str, object]:
        """Return what a resumed run needs, as plain Python values and tensors."""
        return {}

    # What callbacks ask of each other, so that none needs to know another.

    def record(self) -> Mapping[str, object]:
        """Return entries for ``history.jsonl``, which gets a line at each ``--log-interval``."""
        return {}

    def is_settled(self) -> bool:
        """Will each weight keep its meaning from now on, so that it has a mean over updates?"""
        return True

    def around_probe(self) -> AbstractContextManager[None]:
        """Brackets a measurement of the loss, which should be smooth in the weights."""
        return nullcontext()

    def around_jump(self) -> AbstractContextManager[None]:
        """Brackets a change that moves the loss though no weight moves. It may remove weights."""
        return nullcontext()


Kind = TypeVar("Kind", bound=type[Callback])

CALLBACKS: Registry[type[Callback]] = Registry("callback")


def register_callback(name: str) -> Callable[[Kind], Kind]:
    """Return a class decorator that gives the callback's flags to ``fairseq-train``."""

    def register(kind: Kind) -> Kind:
        CALLBACKS.register(name)(kind)
        if kind.model_flags is not None:
            MODEL_FLAGS.append(kind.model_flags)
        return kind

    return register
