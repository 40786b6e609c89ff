"""What a run takes from the model that it fine-tunes, so that nobody types it again."""

import logging
import re
from dataclasses import replace

from fairseq_ext.callbacks.blueprint import Blueprint
from fairseq_ext.callbacks.context import Origin
from fairseq_ext.checkpoints.matching import completed_flags, fixed_flags
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import (
    TRANSLATION,
    Description,
    language_token,
    language_tokens_for,
)
from fairseq_ext.models.config import STACKS
from fairseq_ext.models.presets import INHERITED
from fairseq_ext.text.framing import (
    TARGET,
    Framing,
    code_for,
    places,
    similar_codes,
    tag_of,
    untagged_languages,
    usual_prefix,
)
from fairseq_ext.text.languages import Pair

logger = logging.getLogger(__name__)

# Fine-tuning may change these, so they are inherited only where no preset speaks for them.
_CHOICES = re.compile(
    r"share_.*|.*dropout|adanorm_.*|.*_latent_layer|gates_by|post_norm_gate|max_.*_positions"
    r"|gates_from"
)


def inherit_shape(blueprint: Blueprint, origin: Origin) -> None:
    """Set each flag that shapes the network, unless the user gave it, as `origin` has it."""
    if "encoder_layers" not in origin.model_flags:  # it is no Transformer
        return
    old = completed_flags(origin.model_flags, blueprint.values)
    names = set(fixed_flags(blueprint, resuming=False))
    is_converted = origin.description is not None and origin.description.framing is not None
    if blueprint.architecture == INHERITED or is_converted:
        names.update(filter(_CHOICES.fullmatch, blueprint.names))
    else:
        names = {name for name in names if not _CHOICES.fullmatch(name)}
    names -= set(blueprint.given)
    for stack, side in zip(STACKS, ("source", "target"), strict=True):
        if old.get(f"{stack}_learned_pos"):  # the task's limit would size the table
            names.add(f"max_{side}_positions")
    blueprint.update({name: old[name] for name in names if name in old})


def inherit_framing(new: Description, origin: Origin) -> Description:
    """Give a run the tags of the model that it starts from, and a converted one's subwords."""
    old = origin.description
    if old is None:
        return new
    if old.framing is None:
        return _with_language_tokens_of(old, new)
    if old.task != new.task:
        raise UserError(f"{origin.path} needs --task {old.task}")
    if new.task == TRANSLATION and new.encoder_langtok is not None:
        logger.warning("--encoder-langtok is ignored: %s has its own tags", origin.path)
    framing = _with_tags_for(old.framing, new.pairs) if new.task == TRANSLATION else old.framing
    source = _words(new.source_words, old.source_words, old.framing, origin)
    target = _words(new.target_words, old.target_words, old.framing, origin)
    # A trimmed data-bin has dropped the tags of other languages.
    kept = {*source, *(tag_of(framing, code) for code in new.languages)}
    tags = {code: tag for code, tag in framing["tags"].items() if tag in kept}
    return replace(
        new,
        source_words=list(dict.fromkeys([*source, *tags.values()])),
        target_words=list(dict.fromkeys([*target, *tags.values()])),
        language_tokens=old.language_tokens,
        decoder_langtok=False,
        encoder_langtok=None,
        framing=framing | {"tags": tags},
        subword_model=new.subword_model or old.subword_model,
        target_subword_model=new.target_subword_model or old.target_subword_model,
        bpe_codes=old.bpe_codes,
        moses=old.moses,
    )


def _with_language_tokens_of(old: Description, new: Description) -> Description:
    """A model that has learned to read its target from a token needs it for a lone pair too."""
    if not old.task == new.task == TRANSLATION:
        return new
    decoder = new.decoder_langtok or old.decoder_langtok
    encoder = new.encoder_langtok or old.encoder_langtok
    tokens = language_tokens_for(new.pairs, decoder, encoder)
    return replace(new, language_tokens=tokens, decoder_langtok=decoder, encoder_langtok=encoder)


def _words(given: list[str], old: list[str], framing: Framing, origin: Origin) -> list[str]:
    """A data-bin may have the model's words, fewer, or those and more; it may lack the tags."""
    if old[: len(given)] == given:
        return old
    known, untagged = set(old), set(old) - set(framing["tags"].values())
    foreign = [word for word in given if word not in known]
    if foreign and given[: len(untagged)] != old[: len(untagged)]:
        raise UserError(
            f"this data-bin has other subwords than {origin.path}, such as '{foreign[0]}'; "
            f"make it with fairseq-ext prepare --subword-model {origin.path.parent}"
        )
    return given


def _with_tags_for(old: Framing, pairs: list[Pair]) -> Framing:
    framing = old.copy()
    framing["tags"] = dict(old["tags"])
    if "prefixes" in old:  # stored, since the names of languages may change with babel's version
        codes = {code for pair in pairs for code in pair}
        new = {str(pair): usual_prefix(pair, codes) for pair in pairs}
        return framing | {"prefixes": new | old["prefixes"]}
    if TARGET not in places(framing) and len({pair.target for pair in pairs}) > 1:
        framing["source_opening"] = [*framing["source_opening"], TARGET]
    for language in sorted({each for pair in pairs for each in untagged_languages(framing, pair)}):
        if (code := code_for(old, language, [code for pair in pairs for code in pair])) is not None:
            framing["tags"][language] = old["tags"][code]
            logger.info("%s has the model's tag %s", language, old["tags"][code])
        else:
            alike = similar_codes(old, language)
            framing["tags"][language] = language_token(language)
            hint = f"; if you meant {' or '.join(alike)}, use that code" if alike else ""
            logger.warning("the model has no tag for %s, and learns a new one%s", language, hint)
    return framing
