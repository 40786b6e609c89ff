"""Task ``ext_stream_lm``: language modelling in which an LSTM's state carries over."""

from collections.abc import Iterator
from typing import Any

from fairseq.data import FairseqDataset
from fairseq.data.iterators import CountingIterator, EpochBatchIterator
from fairseq.tasks import register_task

from fairseq_ext.callbacks.context import Training
from fairseq_ext.data.streams import Streams
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.description import STREAM_LM
from fairseq_ext.models.awd_lstm import AWD_LSTM
from fairseq_ext.models.flags import flag
from fairseq_ext.tasks.language_modeling import ExtLanguageModelingConfig, ExtLanguageModelingTask


@register_task(STREAM_LM, dataclass=ExtLanguageModelingConfig)
class ExtStreamLMTask(ExtLanguageModelingTask):
    """The text is read in order, as so many streams side by side as a batch has rows."""

    kind = STREAM_LM

    def training_conflicts(self, training: Training) -> Iterator[str]:
        yield from super().training_conflicts(training)
        yield from self._breaks_in_the_text()
        if training.blueprint.architecture != AWD_LSTM:
            yield f"--task {STREAM_LM} needs --arch {AWD_LSTM}, which carries its state over"

    def _breaks_in_the_text(self) -> Iterator[str]:
        if len(self.pairs) > 1:
            yield f"--task {STREAM_LM} reads one text: choose one language with --langs"
        for name in ("sample_break_mode", "shorten_method", "add_bos_token"):
            if str(getattr(self.flags, name)) not in ("none", "False"):
                yield f"{flag(name)} would break the text, which --task {STREAM_LM} reads in order"

    def get_batch_iterator(
        self,
        dataset: FairseqDataset,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        num_shards: int = 1,
        shard_id: int = 0,
        num_workers: int = 0,
        epoch: int = 1,
        data_buffer_size: int = 0,
        skip_remainder_batch: bool = False,
        **_: object,
    ) -> EpochBatchIterator:
        refuse("cannot read this text", self._breaks_in_the_text())
        length = self.flags.tokens_per_sample
        if max_tokens and max_tokens < length:
            raise UserError(f"--max-tokens {max_tokens} is below --tokens-per-sample {length}")
        rows = min(limit for limit in (max_sentences, max_tokens and max_tokens // length) if limit)
        streams = Streams(dataset, rows, num_shards)
        return EpochBatchIterator(
            dataset,
            streams.collate,
            streams.batches,
            num_shards=num_shards,
            shard_id=shard_id,
            num_workers=num_workers,
            epoch=epoch,
            buffer_size=data_buffer_size,
            disable_shuffling=True,
            skip_remainder_batch=skip_remainder_batch,
            reuse_dataloader=True,  # only then does it keep the loader, whose processes we stop
        )

    def eval_lm_dataloader(self, dataset: FairseqDataset, **options: Any) -> CountingIterator:
        if options.pop("context_window", 0):
            raise UserError(f"--task {STREAM_LM} carries all context over: drop --context-window")
        options["max_sentences"] = options.pop("batch_size", None)
        return self.get_batch_iterator(dataset, **options).next_epoch_itr(shuffle=False)
