"""Tasks ``ext_language_modeling`` and ``ext_masked_lm``: one language or many.

A language stands wherever translation has a pair, as the pair of itself with itself.
"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn, Optional

from fairseq import utils
from fairseq.data import Dictionary, FairseqDataset
from fairseq.data.iterators import CountingIterator
from fairseq.models import BaseFairseqModel
from fairseq.models.transformer import TransformerConfig
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import register_task
from fairseq.tasks.language_modeling import LanguageModelingConfig, LanguageModelingTask
from omegaconf import DictConfig
from torch import Tensor

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.config import CallbackConfig
from fairseq_ext.callbacks.context import Training
from fairseq_ext.data.batch import Batch
from fairseq_ext.data.blocks import BlocksDataset, MaskedBlocks
from fairseq_ext.data.vocabulary import symbols_in
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import TEXT_DICTIONARY, TextBin
from fairseq_ext.formats.description import MASK, UNNAMED, Description
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.flags import Section, broken_rules, flag, option, read_flags
from fairseq_ext.models.language_models import DeepLanguageModel, DeepMaskedModel
from fairseq_ext.models.transformer import is_our_transformer
from fairseq_ext.tasks.base import CallbackTask
from fairseq_ext.text.languages import Pair, parse_languages, spell_like


@dataclass
class ExtLanguageModelingConfig(CallbackConfig, LanguageModelingConfig):
    langs: Optional[str] = option(None, "languages, as in en,de (default: all)")
    sampling_temperature: float = option(
        1.0, "sample languages in proportion to size^(1/T): 1 by size, 5 nearly evenly", above=0
    )


@dataclass
class ExtMaskedLMConfig(ExtLanguageModelingConfig):
    mask_prob: float = option(0.15, "share of the tokens to predict", above=0, below=1)
    leave_unmasked_prob: float = option(0.1, "share of those that stay as they are", at_least=0)
    random_token_prob: float = option(0.1, "share of those that become a random token", at_least=0)


@register_task("ext_language_modeling", dataclass=ExtLanguageModelingConfig)
class ExtLanguageModelingTask(CallbackTask):
    stacks: tuple[str, ...] = ("decoder",)
    model_class: type[DeepLanguageModel | DeepMaskedModel] = DeepLanguageModel
    kind = "ext_language_modeling"
    extra_symbols: tuple[str, ...] = ()

    @classmethod
    def setup_task(cls, cfg: DictConfig, **kwargs: object) -> "ExtLanguageModelingTask":
        data = TextBin(cls.data_folder(cfg))
        languages = _chosen(cfg.langs, data.languages, str(data.folder))
        words = symbols_in(data.folder / TEXT_DICTIONARY)
        pairs = [Pair(language, language) for language in languages]
        extras = list(cls.extra_symbols)
        description = Description(
            pairs=pairs,
            source_words=words,
            target_words=words,
            subword_model=data.subword_model(),
            language_tokens=extras,
            task=cls.kind,
        )
        return cls(cfg, description)

    @cached_property
    def flags(self) -> ExtMaskedLMConfig:
        return read_flags(ExtMaskedLMConfig, self.cfg)

    @property
    def dictionary(self) -> Dictionary:
        """fairseq's language models ask for the dictionary by this name."""
        return self.target_dictionary

    def max_positions(self) -> int:
        block = self.flags.tokens_per_sample + self.flags.add_bos_token + len(self._opening)
        return self.flags.max_target_positions or block

    @property
    def _opening(self) -> list[str]:
        return self.description.source_opening(UNNAMED)

    def training_conflicts(self, training: Training) -> Iterator[str]:
        yield from super().training_conflicts(training)
        yield from broken_rules(self.flags)
        for name in ("self_target", "past_target", "pad_to_fixed_bsz"):
            if getattr(self.flags, name):
                yield f"{flag(name)} works only with --task language_modeling"
        if self.flags.output_dictionary_size >= 0:
            yield "--output-dictionary-size works only with --task language_modeling"

    def fit_transformer(self, blueprint: Blueprint) -> list[str]:
        positions = max(self.max_positions(), TransformerConfig.max_target_positions)
        limits = "max_source_positions", "max_target_positions"
        blueprint.update({name: blueprint.values.get(name) or positions for name in limits})
        if self.description.framing is not None:  # the default block would not fit RoBERTa
            room = blueprint.max_source_positions - len(self._opening)
            block = min(self.flags.tokens_per_sample, room)
            self.flags.tokens_per_sample = self.cfg.tokens_per_sample = block  # checkpoints keep it
        (missing,) = set(STACKS) - set(self.stacks)
        return [  # these would be ignored in silence
            f"this task's model has no {missing}: "
            f"write {flag(name.replace(missing, self.stacks[0], 1))} for {flag(name)}"
            for name in blueprint.given_for_stacks
            if name.startswith(missing)
        ]

    def make_model(self, cfg: Section, from_checkpoint: bool) -> BaseFairseqModel:
        if isinstance(cfg, Namespace) and is_our_transformer(cfg):
            return self.model_class(cfg, dict.fromkeys(self.stacks, self.target_dictionary))
        return super().make_model(cfg, from_checkpoint)

    def build_model(self, cfg: Section, from_checkpoint: bool = False) -> BaseFairseqModel:
        model = super().build_model(cfg, from_checkpoint)
        known = self.description.languages
        if self.description.framing is not None:
            known = known or self._description_of_data.languages  # it takes any language
        languages = _chosen(self.flags.langs, known, "this model")
        self.pairs = [Pair(language, language) for language in languages]
        if self.model_reads_pairs and len(self.pairs) == 1:
            # fairseq's generator calls the decoder itself, and tells it no language.
            stacks_of(model)[self.stacks[0]].default_pair = str(self.pairs[0])
        return model

    def make_dataset(self, split: str, epoch: int, combine: bool) -> FairseqDataset:
        training = self.is_trained_on(split)
        folders = utils.split_paths(self.flags.data)
        data = TextBin(Path(folders[(epoch - 1) % len(folders)] if training else folders[0]))
        words, own = symbols_in(data.folder / TEXT_DICTIONARY), self.description
        if words != own.target_words[: len(words) if own.framing else None]:
            raise UserError(
                f"{data.folder / TEXT_DICTIONARY} is not the dictionary that this model was "
                "trained with. Use the training data-bin, or prepare this one with --subword-model"
            )
        pairs, parts = sorted(self.pairs or (Pair(code, code) for code in data.languages)), []
        for pair in pairs:
            stock = self._stock_task(data.folder_of(pair.target))
            try:
                stock.load_dataset(split, combine=combine)
            except FileNotFoundError:
                raise UserError(f"{data.folder} has no split '{split}' in {pair.target}") from None
            parts.append(self.examples(stock.dataset(split)))
        temperature = self.flags.sampling_temperature if training else None
        return BlocksDataset(parts, pairs, temperature, self.model_reads_pairs)

    def examples(self, blocks: FairseqDataset) -> FairseqDataset:
        return blocks

    def _stock_task(self, folder: Path | None = None) -> LanguageModelingTask:
        flags = read_flags(LanguageModelingConfig, self.flags, {"data": str(folder)})
        return LanguageModelingTask(flags, self.target_dictionary)

    def eval_lm_dataloader(self, dataset: FairseqDataset, **options: object) -> CountingIterator:
        return self._stock_task().eval_lm_dataloader(dataset, **options)

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], **options: object
    ) -> FairseqDataset:
        return self._stock_task().build_dataset_for_inference(src_tokens, src_lengths, **options)

    def inference_step(
        self,
        generator: SequenceGenerator,
        models: list[BaseFairseqModel],
        sample: Batch,
        *rest: object,
        **named: object,
    ) -> list[list[dict[str, Tensor]]]:
        if len(self.pairs) > 1:
            raise UserError(f"choose one of {', '.join(self.description.languages)} with --langs")
        return self._stock_task().inference_step(generator, models, sample, *rest, **named)


@register_task("ext_masked_lm", dataclass=ExtMaskedLMConfig)
class ExtMaskedLMTask(ExtLanguageModelingTask):
    stacks = ("encoder",)
    model_class = DeepMaskedModel
    kind = "ext_masked_lm"
    extra_symbols = (MASK,)

    def training_conflicts(self, training: Training) -> Iterator[str]:
        yield from super().training_conflicts(training)
        if self.flags.leave_unmasked_prob + self.flags.random_token_prob > 1:
            yield "--leave-unmasked-prob and --random-token-prob must add up to 1 or less"

    def fit_transformer(self, blueprint: Blueprint) -> list[str]:
        conflicts = super().fit_transformer(blueprint)
        if blueprint.values["adaptive_softmax_cutoff"]:
            conflicts.append("a masked model has no adaptive softmax")
        return conflicts

    def examples(self, blocks: FairseqDataset) -> FairseqDataset:
        names = ("seed", "mask_prob", "leave_unmasked_prob", "random_token_prob")
        masking = {name: getattr(self.flags, name) for name in names}
        return MaskedBlocks(blocks, self.target_dictionary, self._opening, **masking)

    def _refuse_to_predict_forwards(self, *_: object, **named: object) -> NoReturn:
        raise UserError("a masked model does not predict the next token; use fairseq-validate")

    eval_lm_dataloader = inference_step = _refuse_to_predict_forwards


def _chosen(asked: str | None, known: list[str], owner: str) -> list[str]:
    languages = [spell_like(code, known) for code in parse_languages(asked)] if asked else known
    if unknown := [language for language in languages if language not in known]:
        raise UserError(f"{owner} has no {unknown[0]}; its languages are {', '.join(known)}")
    return languages
