"""Gives probes data of their own, so that drawing one never disturbs training."""

import copy

import numpy as np
from fairseq import utils
from fairseq.data import FairseqDataset, data_utils
from fairseq.models import BaseFairseqModel

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.probing.probes import Sampler

_UNREACHED_EPOCH = 10_000  # so that a masked model's probes hide other tokens than training does


def sampler_of(training: Training, model: BaseFairseqModel, split: str) -> Sampler:
    settings, dataset = training.settings, _own_copy(training, split)
    limits = training.task.max_positions(), model.max_positions(), settings.max_tokens
    indices = np.arange(len(dataset))
    if (longest := utils.resolve_max_positions(*limits)) is not None:
        indices, _ = dataset.filter_indices_by_size(indices, longest)
    return Sampler(dataset, indices, settings.max_tokens, settings.batch_size)


def _own_copy(training: Training, split: str) -> FairseqDataset:
    if training.description is not None:
        return training.task.probe_dataset(split)
    twin = copy.copy(training.task)
    twin.datasets = {}
    with data_utils.numpy_seed(training.settings.seed):
        twin.load_dataset(split, epoch=1, combine=split == training.settings.train_subset)
        twin.dataset(split).set_epoch(_UNREACHED_EPOCH)
    return twin.dataset(split)
