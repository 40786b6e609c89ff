"""Tasks ``ext_language_modeling`` and ``ext_masked_lm``: one language or many.

A language stands wherever translation has a pair, as the pair of itself with itself.
"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.tasks import register_task
from fairseq.tasks.language_modeling import LanguageModelingTask

from fairseq_ext.data.blocks import BlocksDataset, MaskedBlocks
from fairseq_ext.data.vocabulary import read_dictionary
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import TEXT_DICTIONARY, TextBin
from fairseq_ext.formats.description import MASK, Description
from fairseq_ext.formats.languages import Pair, parse_languages, spell_like
from fairseq_ext.models.base import stacks_of
from fairseq_ext.tasks import language_config
from fairseq_ext.tasks.base import CallbackTask


@register_task("ext_language_modeling", dataclass=language_config.ExtLanguageModelingConfig)
class ExtLanguageModelingTask(CallbackTask):
    lone_stack = "decoder"
    kind = "ext_language_modeling"
    extra_symbols: tuple[str, ...] = ()

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> "ExtLanguageModelingTask":
        data = TextBin(cls.data_folder(cfg))
        languages = _chosen(cfg.langs, data.languages, str(data.folder))
        words = read_dictionary(data.folder / TEXT_DICTIONARY).symbols
        pairs = [Pair(language, language) for language in languages]
        extras = list(cls.extra_symbols)
        return cls(
            cfg, Description(pairs, words, words, data.subword_model(), extras, task=cls.kind)
        )

    @property
    def dictionary(self) -> Any:
        """Under the name by which fairseq's language models ask for it."""
        return self.target_dictionary

    def max_positions(self) -> int:
        return self.cfg.max_target_positions or self.cfg.tokens_per_sample + self.cfg.add_bos_token

    def training_conflicts(self, run: Any) -> Iterator[str]:
        yield from language_config.language_conflicts(self.cfg)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        languages = _chosen(self.cfg.langs, self.description.languages, "this model")
        self.pairs = [Pair(language, language) for language in languages]
        if self.model_reads_pairs and len(self.pairs) == 1:
            # fairseq's generator calls the decoder itself, and tells it no language.
            stacks_of(model)[self.lone_stack].default_pair = str(self.pairs[0])
        return model

    def make_dataset(self, split: str, epoch: int, combine: bool) -> Any:
        training = self.is_training and split == self._run.dataset.train_subset
        folders = utils.split_paths(self.cfg.data)
        data = TextBin(Path(folders[(epoch - 1) % len(folders)] if training else folders[0]))
        if read_dictionary(data.folder / TEXT_DICTIONARY).symbols != self.description.target_words:
            raise UserError(
                f"{data.folder / TEXT_DICTIONARY} is not the dictionary that this model was "
                "trained with. Use the training data-bin, or prepare this one with --subword-model"
            )
        pairs, parts = sorted(self.pairs), []
        for pair in pairs:
            stock = self._stock_task(data.folder_of(pair.target))
            try:
                stock.load_dataset(split, combine=combine)
            except FileNotFoundError:
                raise UserError(f"{data.folder} has no split '{split}' in {pair.target}") from None
            parts.append(self.examples(stock.dataset(split)))
        temperature = self.cfg.sampling_temperature if training else None
        return BlocksDataset(parts, pairs, temperature, self.model_reads_pairs)

    def examples(self, blocks: Any) -> Any:
        return blocks

    def _stock_task(self, folder: Path | None = None) -> LanguageModelingTask:
        flags = Namespace(**{**self.cfg, "data": str(folder)})
        return LanguageModelingTask(flags, self.target_dictionary)

    def eval_lm_dataloader(self, dataset: Any, **options: Any) -> Any:
        return self._stock_task().eval_lm_dataloader(dataset, **options)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, **options: Any) -> Any:
        return self._stock_task().build_dataset_for_inference(src_tokens, src_lengths, **options)

    def inference_step(
        self, generator: Any, models: Any, sample: Any, *rest: Any, **named: Any
    ) -> Any:
        if len(self.pairs) > 1:
            raise UserError(f"choose one of {', '.join(self.description.languages)} with --langs")
        return self._stock_task().inference_step(generator, models, sample, *rest, **named)


@register_task("ext_masked_lm", dataclass=language_config.ExtMaskedLMConfig)
class ExtMaskedLMTask(ExtLanguageModelingTask):
    lone_stack = "encoder"
    kind = "ext_masked_lm"
    extra_symbols = (MASK,)

    def training_conflicts(self, run: Any) -> Iterator[str]:
        yield from super().training_conflicts(run)
        yield from language_config.masking_conflicts(self.cfg)

    def examples(self, blocks: Any) -> Any:
        names = ("seed", "mask_prob", "leave_unmasked_prob", "random_token_prob")
        return MaskedBlocks(blocks, self.target_dictionary, **{n: self.cfg[n] for n in names})

    def _refuse_to_predict_forwards(self, *_: Any, **named: Any) -> Any:
        raise UserError("a masked model does not predict the next token; use fairseq-validate")

    eval_lm_dataloader = inference_step = _refuse_to_predict_forwards


def _chosen(asked: str | None, known: list[str], owner: str) -> list[str]:
    languages = [spell_like(code, known) for code in parse_languages(asked)] if asked else known
    if unknown := [language for language in languages if language not in known]:
        raise UserError(f"{owner} has no {unknown[0]}; its languages are {', '.join(known)}")
    return languages
