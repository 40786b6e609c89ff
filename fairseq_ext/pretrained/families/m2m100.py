"""M2M-100: tags such as ``__en__``, which follow the words of a ``vocab.json``."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from fairseq_ext.formats.description import Description
from fairseq_ext.pretrained.families.nllb import Nllb
from fairseq_ext.pretrained.library import import_transformers
from fairseq_ext.pretrained.tokenizer_files import (
    tags_of,
    vocabulary_json,
    write_files,
    write_piece_tokenizer,
)
from fairseq_ext.text.languages import Pair

if TYPE_CHECKING:
    from fairseq_ext.pretrained.family import Tokenizer


class M2M100(Nllb):
    name = "m2m100"
    tokenizer_class = "M2M100Tokenizer"

    def tags(self, tokenizer: "Tokenizer") -> dict[str, str]:
        return dict(tokenizer.lang_code_to_token)

    def vocabulary(self, tokenizer: "Tokenizer", side: str) -> dict[str, int]:
        return {**tokenizer.get_vocab(), **tokenizer.lang_token_to_id}

    def subword_models(self, tokenizer: "Tokenizer") -> tuple[bytes, bytes | None]:
        return tokenizer.sp_model.serialized_model_proto(), None

    def source_code(self, description: Description, pair: Pair) -> str | None:
        return description.source_opening(pair)[0].strip("_") if _codes(description) else None

    def write_tokenizer(self, description: Description, folder: Path, pair: Pair) -> None:
        codes, words, tags = _codes(description), description.source_words, tags_of(description)
        if codes is None:  # its own tokeniser has a fixed list of languages
            write_piece_tokenizer(description, folder, {})
            return
        files = {
            "vocab_file": vocabulary_json(words[: words.index(tags[0])]),
            "spm_file": description.subword_model,
        }
        with TemporaryDirectory() as draft:
            import_transformers().M2M100Tokenizer(
                **write_files(Path(draft), files),
                src_lang=self.source_code(description, pair),
                language_codes=codes,
                extra_special_tokens=tags,
            ).save_pretrained(folder)


def _codes(description: Description) -> str | None:
    """Name the list of languages in transformers whose tags the model has, if there is one."""
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    own = [tag.strip("_") for tag in tags_of(description)]
    return next((name for name, codes in FAIRSEQ_LANGUAGE_CODES.items() if codes == own), None)
