"""Task ``ext_translation``: one pair or many, in any directions."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

from fairseq import utils
from fairseq.criterions import FairseqCriterion
from fairseq.data import FairseqDataset, LanguagePairDataset
from fairseq.models import BaseFairseqModel
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import register_task
from omegaconf import DictConfig
from torch import Tensor

from fairseq_ext.callbacks.context import Training
from fairseq_ext.callbacks.meters import Log
from fairseq_ext.data.batch import Batch, NetInput
from fairseq_ext.data.bleu_subset import PairsWithBleuSubset
from fairseq_ext.data.pairs import PairsDataset, load_bitext, without_unknown_targets
from fairseq_ext.data.unknowns import UnknownReplacer
from fairseq_ext.data.vocabulary import describe
from fairseq_ext.decoding.settings import Search
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin
from fairseq_ext.formats.description import MASK, TRANSLATION, Description, the_only_pair
from fairseq_ext.generation.ensemble import MixedEnsemble, WordsOnlyEnsemble, empty_hypothesis
from fairseq_ext.generation.openings import OpenedEnsemble, drop_opening, without_openings
from fairseq_ext.generation.searching import RepeatBlocker, is_plain, search
from fairseq_ext.models.base import DeepModel, gates_by
from fairseq_ext.models.flags import Section, read_flags
from fairseq_ext.tasks.base import CallbackTask
from fairseq_ext.tasks.translation_config import ExtTranslationConfig, translation_conflicts
from fairseq_ext.text.framing import places
from fairseq_ext.text.languages import Pair, list_pairs, parse_pairs, spell_like
from fairseq_ext.training.bleu import Validator


@register_task(TRANSLATION, dataclass=ExtTranslationConfig)
class ExtTranslationTask(CallbackTask):
    validator: Validator | None = None
    replacer: UnknownReplacer | None = None

    @classmethod
    def setup_task(cls, cfg: DictConfig, **kwargs: object) -> "ExtTranslationTask":
        data, flags = DataBin(cls.data_folder(cfg)), read_flags(ExtTranslationConfig, cfg)
        pairs = _named_pairs(flags, data)
        return cls(cfg, describe(data, pairs, flags.decoder_langtok, flags.encoder_langtok))

    @cached_property
    def flags(self) -> ExtTranslationConfig:
        return read_flags(ExtTranslationConfig, self.cfg)

    def max_positions(self) -> tuple[int, int]:
        return self.flags.max_source_positions, self.flags.max_target_positions

    def training_conflicts(self, training: Training) -> Iterator[str]:
        yield from super().training_conflicts(training)
        yield from translation_conflicts(self.flags, training.settings, self.pairs)

    def build_model(self, cfg: Section, from_checkpoint: bool = False) -> BaseFairseqModel:
        model = super().build_model(cfg, from_checkpoint)
        languages = self.flags.source_lang, self.flags.target_lang
        self.pairs = self.description.find_pairs(*languages, gates_by(model))
        if self.is_training:
            self.pairs = [p for p in self.pairs if str(p) not in self.description.earlier_tasks]
        command = self.whole_configuration()
        if command is not None and command.generation.replace_unk is not None:
            lexicon = utils.load_align_dict(command.generation.replace_unk)
            self.replacer = UnknownReplacer(*self.dictionaries, lexicon)
        if self.flags.eval_bleu:
            self.validator = Validator(self, model)
        return model

    def make_dataset(self, split: str, epoch: int, combine: bool) -> FairseqDataset:
        cfg = self.flags
        training = self.is_trained_on(split)
        if self.replacer is not None:
            raise UserError("--replace-unk needs the text as it was typed: use fairseq-interactive")
        if not self.pairs:
            raise UserError(
                "this model has many languages: name the source and the target (-s and -t)"
            )
        folders = utils.split_paths(cfg.data)
        folder = Path(folders[(epoch - 1) % len(folders)] if training else folders[0])
        bitexts = [
            load_bitext(
                folder,
                split,
                pair,
                self.dictionaries,
                combine=combine,
                dataset_impl=cfg.dataset_impl,
                upsample_primary=cfg.upsample_primary,
                truncate_source_to=cfg.max_source_positions if cfg.truncate_source else None,
            )
            # Sorted, so that the order of --lang-pairs changes nothing.
            for pair in sorted(self.pairs)
        ]
        if training:
            data, unknown = DataBin(folder), self.target_dictionary.unk()
            bitexts = [without_unknown_targets(each, data, unknown) for each in bitexts]
        kind: Callable[..., PairsDataset] = PairsDataset
        if cfg.eval_bleu_sentences and not training:
            kind = partial(PairsWithBleuSubset, bleu_sentences=cfg.eval_bleu_sentences)
        return kind(
            bitexts,
            self.description,
            self.dictionaries,
            origin=(folder, split),
            temperature=cfg.sampling_temperature if training else None,
            tell_model=self.model_reads_pairs,
            left_pad_source=cfg.left_pad_source,
            left_pad_target=cfg.left_pad_target,
            pad_to_multiple=cfg.required_seq_len_multiple,
        )

    def valid_step(
        self, sample: Batch, model: BaseFairseqModel, criterion: FairseqCriterion
    ) -> tuple[Tensor, int, Log]:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        if self.validator is not None:
            log.update(self.validator.statistics(sample))
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: list[Log], criterion: FairseqCriterion) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        if self.validator is not None:
            self.validator.log(logging_outputs)

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        if self.replacer is not None:
            self.replacer.remember(map(encode_fn, lines))
        return super().get_interactive_tokens_and_lengths(lines, encode_fn)

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> LanguagePairDataset:
        source, target = self.dictionaries
        opening = len(self.description.source_opening(the_only_pair(self.pairs)))
        sizes = [length + opening for length in src_lengths]  # as they count against the limit
        return LanguagePairDataset(
            src_tokens, sizes, source, tgt_dict=target, constraints=constraints
        )

    def admit(self, model: BaseFairseqModel, description: Description) -> None:
        """Let a model that another task built join the ensembles of this one."""
        own = self.description
        if (own.source_words, own.target_words) != (
            description.source_words,
            description.target_words,
        ):
            raise UserError("the models of an ensemble must have the same vocabulary")
        self._descriptions[model] = description

    def build_generator(
        self, models: list[BaseFairseqModel], args: Section, **options: object
    ) -> SequenceGenerator:
        generator = super().build_generator(models, args, **options)
        words, symbols = len(self.description.target_words), len(self.target_dictionary)
        members = {model: self._descriptions.get(model, self.description) for model in models}
        is_mixed = len({_input_form(*member) for member in members.items()}) > 1
        if is_mixed and any(own.framing for own in members.values()):
            raise UserError(
                "an ensemble of converted models must be of one family, with one set of tags"
            )
        if not isinstance(generator, SequenceGenerator):
            if is_mixed:
                raise UserError("--score-reference needs an ensemble of models of one kind")
            return generator
        if (blocker := generator.repeat_ngram_blocker) is not None:
            generator.repeat_ngram_blocker = RepeatBlocker(blocker.no_repeat_ngram_size)
        if is_mixed:
            generator.model = MixedEnsemble(members, symbols)
        elif (framing := self.description.framing) is not None:
            generator.model = OpenedEnsemble(models, self.description, self.dictionaries)
            generator.max_len -= generator.model.reserved
            # fairseq's commands then print no stray tag, as ours print none.
            silent = MASK, *framing["tags"].values(), *framing.get("silent", ())
            indices = self.target_dictionary.indices
            generator.symbols_to_strip_from_output |= {indices[t] for t in silent if t in indices}
        elif words < symbols:
            generator.model = WordsOnlyEnsemble(models, words)
        return generator

    def inference_step(
        self,
        generator: SequenceGenerator,
        models: list[BaseFairseqModel],
        sample: Batch,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Tensor]]]:
        if not isinstance(generator, SequenceGenerator):  # --score-reference
            scored = super().inference_step(generator, models, sample)
            for (reference,) in scored:
                drop_opening(reference, self.description, the_only_pair(self.pairs))
            sample.update(without_openings(sample, self.description))
            return scored
        pair = the_only_pair(self.pairs)
        bare = without_openings(sample, self.description)
        if bare is not sample:
            sample.update(bare)  # fairseq-generate goes on to print and score this very batch
            if prefix_tokens is not None:
                prefix_tokens = sample["target"][:, : prefix_tokens.size(1)]
        hypotheses = self.generate(generator, sample, pair, prefix_tokens, constraints)
        if self.replacer is not None:
            self.replacer.replace(sample["net_input"]["src_tokens"], hypotheses)
        return hypotheses

    def generate(
        self,
        generator: SequenceGenerator,
        sample: Batch,
        pair: Pair,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
        settings: Search | None = None,
    ) -> list[list[dict[str, Tensor]]]:
        """Return each sentence's hypotheses, for a batch of one `pair`. All commands call it.

        Neither the batch nor the hypotheses hold a converted model's openings. Any `settings`
        replace the generator's own.
        """
        if isinstance(generator.model, MixedEnsemble | OpenedEnsemble):
            generator.model.pair = pair
        inputs = self.encoder_input(sample["net_input"], pair)
        start = self.target_dictionary.index(self.description.decoder_start(pair))
        is_free = prefix_tokens is None and constraints is None
        if settings is not None or (is_free and is_plain(generator)):
            hypotheses = search(generator, inputs, start, settings)
        else:
            hypotheses = generator.generate(
                None,
                {**sample, "net_input": inputs},
                prefix_tokens=prefix_tokens,
                constraints=constraints,
                bos_token=start,
            )
        blank = (inputs["src_lengths"] == 1).tolist()
        return [
            [empty_hypothesis(found[0])] if is_blank else found
            for found, is_blank in zip(hypotheses, blank, strict=True)
        ]

    def encoder_input(self, net_input: NetInput, pair: Pair) -> NetInput:
        """Return the source side of a batch, marked as belonging to `pair`."""
        tokens, dictionary = net_input["src_tokens"], self.source_dictionary
        end = dictionary.index(self.description.source_end(pair))
        inputs: NetInput = {
            "src_tokens": tokens.masked_fill(tokens == dictionary.eos(), end),
            "src_lengths": net_input["src_lengths"],
        }
        if self.model_reads_pairs:
            inputs["pairs"] = [str(pair)] * len(tokens)
        return inputs


def _input_form(model: BaseFairseqModel, own: Description) -> tuple[object, ...]:
    """Models for which this is equal can be given the very same batch."""
    marks = own.encoder_langtok, own.decoder_langtok, *own.language_tokens
    framing = own.framing and (*places(own.framing), frozenset(own.framing["tags"].items()))
    return isinstance(model, DeepModel), framing, *marks


def _named_pairs(cfg: ExtTranslationConfig, data: DataBin) -> list[Pair]:
    source, target = (
        code and spell_like(code, data.languages) for code in (cfg.source_lang, cfg.target_lang)
    )
    if cfg.lang_pairs:
        pairs = parse_pairs(cfg.lang_pairs)
        return [Pair(*(spell_like(code, data.languages) for code in pair)) for pair in pairs]
    if source and target:
        return [Pair(source, target)]
    if not data.pairs:
        raise UserError(f"{data.folder} holds no pair: name one with -s and -t")
    both_ways = dict.fromkeys([*data.pairs, *(pair.reversed() for pair in data.pairs)])
    candidates = both_ways if source or target else data.pairs
    found = [p for p in candidates if source in (None, p.source) and target in (None, p.target)]
    if not found:
        raise UserError(
            f"{data.folder} has no {source or target}; its pairs are {list_pairs(data.pairs)}"
        )
    return found
