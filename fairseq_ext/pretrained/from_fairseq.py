"""Converts a Transformer that stock fairseq trained, on one pair or on many."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from fairseq.data import Dictionary
from fairseq.data.multilingual.multilingual_utils import augment_dictionary, get_lang_tok
from fairseq.models import ARCH_CONFIG_REGISTRY, ARCH_MODEL_REGISTRY
from fairseq.models.multilingual_transformer import MultilingualTransformerModel
from fairseq.models.transformer import TransformerModel

from fairseq_ext.checkpoints.preprocessing import carry_over
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import StateDict
from fairseq_ext.data.vocabulary import read_dictionary
from fairseq_ext.errors import UserError, refuse
from fairseq_ext.formats.databin import dictionary_path, find_subword_model
from fairseq_ext.formats.description import SPECIAL_SYMBOLS, Description, language_token
from fairseq_ext.formats.exported import ExportedFrom
from fairseq_ext.models.config import STACKS, UNSUPPORTED
from fairseq_ext.models.flags import flag, values_of
from fairseq_ext.pretrained.conversion import Conversion, build_on
from fairseq_ext.pretrained.family import Flags
from fairseq_ext.pretrained.rows import symbols_by_row
from fairseq_ext.text.framing import EOS, SOURCE, TARGET, Framing, new_framing
from fairseq_ext.text.languages import Pair, parse_pairs
from fairseq_ext.text.lines import read_lines

_ONE_PAIR, _ONE_MODEL, _MODEL_A_PAIR = TASKS = (
    "translation",
    "translation_multi_simple_epoch",
    "multilingual_translation",
)
_MOST_LANGUAGES = 20  # beyond these a folder lists no pairs, which would be a dictionary for each


@dataclass(frozen=True)
class _Task:
    """The flags of fairseq's translation tasks that matter here. Each task has only some."""

    name: str
    lang_pairs: str | Sequence[str] = ""
    langs: str | Sequence[str] = ""
    lang_dict: str | None = None
    fixed_dictionary: str | None = None
    source_dict: str | None = None
    target_dict: str | None = None
    encoder_langtok: str = ""
    decoder_langtok: bool = False
    lang_tok_style: str = "multilingual"
    lang_tok_replacing_bos_eos: bool = False
    langtoks_specs: Sequence[str] = ("main",)
    extra_data: Mapping[str, str] | None = None
    max_source_positions: int | None = None
    max_target_positions: int | None = None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "_Task":
        name, _ = checkpoint.component("task")
        stored = values_of(checkpoint.flags("task"))
        given = {each.name: stored[each.name] for each in fields(cls)[1:] if stored.get(each.name)}
        return cls(str(name), **given)


def from_fairseq(
    checkpoint: Checkpoint, data: Path | None, subword_model: Path | None
) -> Conversion:
    task, args = _Task.of(checkpoint), checkpoint.settings("model")
    stored = values_of(args)
    arch = stored.get("arch") or stored.get("_name")
    refuse(f"cannot convert {checkpoint.path}", _obstacles(checkpoint, task, str(arch), stored))
    ARCH_CONFIG_REGISTRY[arch](args)  # an old checkpoint lacks the newer flags
    flags = dict(values_of(args))
    weights = _one_model(checkpoint.weights)
    files = _Files(checkpoint, data)
    description = _describe(checkpoint, task, files)
    for side in STACKS:
        rows, symbols = len(weights[f"{side}.embed_tokens.weight"]), len(description.symbols(side))
        if rows != symbols:
            raise UserError(
                f"the {side} of {checkpoint.path} has {rows} symbols, but its dictionary and tags "
                f"give {symbols}: name the folder of the files that it was trained with by --data"
            )
    beside = (find_subword_model(folder) for folder in files.folders)
    carry_over(checkpoint, description, subword_model or next(filter(None, beside), None))
    for name in ("max_source_positions", "max_target_positions"):
        flags[name] = flags.get(name) or getattr(task, name)
    try:
        trained = build_on(description, flags, weights)
    except RuntimeError as error:
        raise UserError(f"{checkpoint.path} does not fit its own settings: {error}") from None
    return Conversion(trained, ExportedFrom(file=checkpoint.path.name, updates=checkpoint.updates))


def _obstacles(checkpoint: Checkpoint, task: _Task, arch: str, flags: Flags) -> Iterator[str]:
    if task.name not in TASKS:
        yield f"its task is {task.name}, and convert takes {', '.join(TASKS)}"
    kind = ARCH_MODEL_REGISTRY.get(arch)
    if kind not in (
        TransformerModel,
        MultilingualTransformerModel,
        ARCH_MODEL_REGISTRY["mbart_large"],
    ):
        yield f"its architecture is {arch}, and not one of fairseq's plain Transformers"
    for name in UNSUPPORTED:
        if flags.get(name):
            yield f"{flag(name)} works only with fairseq's own layers"
    names = {key.split(".")[1] for key in checkpoint.weights if key.startswith("models.")}
    for stack in STACKS if len(names) > 1 else ():
        owners = {name.split("-")[STACKS.index(stack)] for name in names}
        if len(owners) > 1 and not flags.get(f"share_{stack}s"):
            yield f"it has several {stack}s (no --share-{stack}s), and ours has one"


def _one_model(weights: StateDict) -> StateDict:
    """``multilingual_translation`` stores the shared stacks again under the name of each pair."""
    first = next(iter(weights))
    prefix = ".".join(first.split(".")[:2]) + "." if first.startswith("models.") else ""
    return {key.removeprefix(prefix): t for key, t in weights.items() if key.startswith(prefix)}


class _Files:
    """Finds the files that a checkpoint names, which have often moved along with it."""

    def __init__(self, checkpoint: Checkpoint, data: Path | None) -> None:
        self.owner = checkpoint.path
        self.folders = [data] if data else [checkpoint.path.parent, checkpoint.data_bin]

    def find(self, named: str | Path) -> Path:
        path = Path(named)
        for each in (*(folder / path.name for folder in self.folders), path):
            if each.is_file():
                return each
        raise UserError(
            f"{self.owner} needs {path.name}, which is not in "
            f"{' or '.join(map(str, self.folders))}; name the folder that holds it with --data"
        )


def _describe(checkpoint: Checkpoint, task: _Task, files: _Files) -> Description:
    if task.name == _ONE_PAIR:
        description = checkpoint.description(*files.folders[:1], prefer_given=True)
        if description is None:
            raise UserError(
                f"cannot find the dictionaries of {checkpoint.path}; name the folder that holds "
                "its dict.<language>.txt files with --data"
            )
        paths = (files.find(f"dict.{code}.txt") for code in description.pairs[0])
        description.source_words, description.target_words = (
            _words(read_dictionary(p)) for p in paths
        )
        return description
    listed = task.lang_pairs
    pairs = parse_pairs(listed if isinstance(listed, str) else ",".join(listed))
    languages = _languages(task, pairs, files)
    dictionaries = [
        read_dictionary(files.find(task.fixed_dictionary or own or dictionary_path(Path(), code)))
        for own, code in zip((task.source_dict, task.target_dict), pairs[0], strict=True)
    ]
    framing = _framing(task, languages, dictionaries)
    is_open = len(languages) > _MOST_LANGUAGES and framing["tags"]
    source, target = map(_words, dictionaries)
    return Description([] if is_open else pairs, source, target, framing=framing)


def _words(dictionary: Dictionary) -> list[str]:
    """Under ``#fairseq:overwrite`` a symbol has two rows, of which text uses only one."""
    used = dictionary.indices | {symbol: row for row, symbol in enumerate(SPECIAL_SYMBOLS)}
    return symbols_by_row(used, len(dictionary))


def _languages(task: _Task, pairs: list[Pair], files: _Files) -> list[str]:
    """List the languages in the order in which the task appended their tags."""
    if task.lang_dict:
        return [line.strip() for line in read_lines(files.find(task.lang_dict)) if line.strip()]
    listed = task.langs or sorted({language for pair in pairs for language in pair})
    return listed.split(",") if isinstance(listed, str) else list(listed)


def _framing(task: _Task, languages: list[str], dictionaries: list[Dictionary]) -> Framing:
    """Append the tags to the `dictionaries` as the task did, and say where it put them."""
    source = {"src": SOURCE, "tgt": TARGET}.get(task.encoder_langtok)
    target = TARGET if task.decoder_langtok else None
    if task.name == _ONE_MODEL:
        style = task.lang_tok_style
        tags = {language: get_lang_tok(language, style) for language in languages}
        for dictionary in dictionaries:
            augment_dictionary(dictionary, languages, style, task.langtoks_specs, task.extra_data)
    else:
        tags = {name: language_token(name) for name in languages if source or target}
        for dictionary in dictionaries:
            for tag in tags.values():
                dictionary.add_symbol(tag)
    if task.name == _MODEL_A_PAIR or task.lang_tok_replacing_bos_eos:
        return new_framing(
            "fairseq", source_end=source or EOS, decoder_start=target or EOS, tags=tags
        )
    return new_framing(
        "fairseq",
        source_opening=(source,) if source else (),
        target_opening=(target,) if target else (),
        tags=tags,
    )
