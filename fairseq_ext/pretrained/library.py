"""transformers is an extra, and is imported only when a Hugging Face model is at hand."""

from types import ModuleType

from fairseq_ext.errors import UserError


def import_transformers() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise UserError(
            "this needs the transformers extra: pip install '.[transformers]' in the checkout"
        ) from None
    transformers.logging.set_verbosity_error()  # what it would warn of, we check and report
    transformers.logging.disable_progress_bar()
    return transformers
