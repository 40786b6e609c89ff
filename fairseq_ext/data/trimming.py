"""Cuts a model's vocabulary down to what some languages need, as a sample of their text shows."""

from collections.abc import Iterable
from dataclasses import replace

import regex
from babel import Locale

from fairseq_ext.data.samples import words_in_use
from fairseq_ext.errors import UserError
from fairseq_ext.formats.databin import DataBin, TextBin
from fairseq_ext.formats.description import MASK, SPECIAL_SYMBOLS, Description
from fairseq_ext.text.byte_symbols import BYTE_OF_PIECE, BYTE_OF_SYMBOL, BYTE_SPACE
from fairseq_ext.text.framing import Framing, places, tag_of
from fairseq_ext.text.languages import Pair, list_pairs, same_language
from fairseq_ext.text.subword_pieces import open_pieces
from fairseq_ext.text.subwords import is_tokenizer_json, subword_marker


def trim_vocabulary(
    description: Description, data: DataBin | TextBin, pairs: list[Pair] | None = None
) -> Description:
    """Describe the same model with only the words that the training split of `pairs` needs.

    The words keep their order, and the subword models are cut to match: the sample is split as
    before, and other text in its scripts falls into smaller pieces. The default `pairs` are the
    model's own, or those of `data` if it names none.
    """
    require_trimmable(description)
    if isinstance(data, TextBin):
        offered = [Pair(language, language) for language in data.languages]
        pairs = pairs or [pair for pair in description.pairs if pair in offered] or offered
    else:
        offered = data.pairs
        pairs = pairs or description.pairs_among(offered)
    if not pairs:
        raise UserError(f"this model has none of the pairs of {data.folder}: {list_pairs(offered)}")
    return keep_words(description, words_in_use(description, data, pairs), pairs)


def require_trimmable(description: Description) -> None:
    if description.bpe_codes is not None:
        raise UserError(
            "the vocabulary of a model with BPE codes cannot be trimmed: its dictionary lacks "
            "some of the smaller pieces into which a removed one would fall"
        )
    if description.subword_model is None:
        raise UserError(
            "the vocabulary can be trimmed only together with the model's subword model, which "
            "this one does not carry; name it with --subword-model"
        )


def keep_words(
    description: Description, used: tuple[set[str], set[str]], pairs: list[Pair]
) -> Description:
    """Trim to the words `used` by the sources and by the targets, and to what they depend on."""
    require_trimmable(description)
    own, other = description.subword_model or b"", description.target_subword_model
    tables = {model: open_pieces(model) for model in (own, other or own)}
    sides = description.source_words, description.target_words
    framing = description.framing
    tags = set(framing["tags"].values()) if framing else set()
    kept, steps = {*SPECIAL_SYMBOLS, MASK}, set[str]()
    for words, seen, model in zip(sides, used, (own, other or own), strict=True):
        text_words = [word for word in words if word not in tags]
        needed = seen | _fallbacks(text_words, seen.difference(SPECIAL_SYMBOLS))
        steps.update(step for word in needed for step in tables[model].steps_to(word))
        kept |= needed
    if framing is not None:
        languages = {language for pair in (*pairs, *description.pairs) for language in pair}
        kept.update(places(framing), *(_tags_for(framing, language) for language in languages))
        for pair in (*pairs, *description.pairs) if "prefixes" in framing else ():
            kept.update(description.source_opening(pair))
        if framing["family"] == "m2m100":  # whose tokeniser numbers the tags by a fixed list
            kept |= tags
        framing = framing.copy()
        framing["tags"] = {code: tag for code, tag in framing["tags"].items() if tag in kept}
    kept |= steps
    source, target = ([word for word in words if word in kept] for words in sides)
    # Sides with different words need different models, or one would produce the other's words.
    other = other or (own if source != target and not is_tokenizer_json(own) else None)
    return replace(
        description,
        source_words=source,
        target_words=target,
        subword_model=tables[own].with_only(source, steps),
        target_subword_model=other and tables[other].with_only(target, steps),
        framing=framing,
    )


def _tags_for(framing: Framing, language: str) -> list[str]:
    """A plain code such as ``es`` may yet be given the tag of ``spa_Latn``."""
    if tag := tag_of(framing, language):
        return [tag]
    tags = framing["tags"].items()
    return [tag for code, tag in tags if same_language(code, language)]


def _fallbacks(words: list[str], used: set[str]) -> set[str]:
    """Return the words with which any text in the scripts of those `used` can still be spelt."""
    if subword_marker(words) == BYTE_SPACE:
        return set(BYTE_OF_SYMBOL)
    known = set(words)
    in_scripts = regex.compile(f"[{''.join(_scripts_of(''.join(set().union(*used))))}]+").fullmatch
    # A rare character may exist only inside longer pieces.
    smallest = (word for word in words if len(word) == 1 or not known.issuperset(word))
    spelling = {word for word in smallest if in_scripts(word) and not word.startswith("madeupword")}
    return spelling | known.intersection(BYTE_OF_PIECE)


def _scripts_of(characters: str) -> Iterable[str]:
    """Yield a pattern for each script among `characters`, and for what all scripts share."""
    yield from (r"\p{Script=Common}", r"\p{Script=Inherited}")
    for code in Locale("en").scripts:
        pattern = rf"\p{{Script={code}}}"
        try:
            if regex.search(pattern, characters):
                yield pattern
        except regex.error:  # ISO 15924 also names mixtures and variants, such as Jpan
            continue
