"""Opens whatever MODEL a user names."""

import logging
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from os import PathLike, fspath, pathsep
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_ext.errors import UserError
from fairseq_ext.formats.exported import ExportManifest, read_export
from fairseq_ext.formats.subword_files import adopt_subword_file, find_subword_file
from fairseq_ext.serving.ctranslate2_engine import CTranslate2Engine
from fairseq_ext.serving.devices import FLOATS, INTEGERS, parse_device, parse_dtype
from fairseq_ext.serving.engine import Engine
from fairseq_ext.serving.export.formats import CTRANSLATE2, FAIRSEQ, HUGGINGFACE
from fairseq_ext.serving.threads import require_threads, torch_threads
from fairseq_ext.serving.translator import Translator
from fairseq_ext.text.pipeline.glossary import Rows

if TYPE_CHECKING:
    from fairseq_ext.serving.fairseq_engine import FairseqEngine


Model = str | PathLike[str]


def load_translator(
    model: Model | Sequence[Model],
    device: str | None = None,
    *data_bins: Path,
    subword_model: str | PathLike[str] | None = None,
    depth: int | None = None,
    dtype: object = None,
    threads: int | None = None,
    verbatim: bool = False,
    terms: Rows | None = None,
) -> Translator:
    """Open a checkpoint, a run folder or an export for translation, or several as an ensemble.

    `data_bins` may hold the dictionaries of a stock checkpoint, which stores none.
    They also serve to rank the layers of a model without gates, for `depth`.
    """
    paths, number_type = members_of(model), parse_dtype(dtype)
    require_threads(threads)
    for path in paths:
        require_model(path, device, depth)
    subwords = None if subword_model is None else find_subword_file(Path(subword_model))
    manifest = _other_format(paths, depth)
    if manifest is not None and manifest["format"] == CTRANSLATE2:
        engine: Engine = CTranslate2Engine(paths[0], manifest, device)
    else:
        if number_type in INTEGERS:
            raise UserError(
                f"--dtype {number_type} needs a model of export --format ctranslate2; "
                f"torch computes in {', '.join(FLOATS)}"
            )
        _import_fairseq_quietly()
        with torch_threads(threads):
            if manifest is None:
                engine = _open_checkpoints(paths, device, data_bins, subwords, depth)
            else:
                from fairseq_ext.serving.converting import open_hugging_face_export

                engine = open_hugging_face_export(paths[0], manifest, device)
    if manifest is not None and subwords is not None:
        adopt_subword_file(engine.description, subwords)
    if number_type is not None:
        engine.compute_in(number_type)
    if threads is not None:
        engine.use_threads(threads)
    return Translator(engine, verbatim=verbatim, terms=terms)


def members_of(model: Model | Sequence[Model]) -> list[Path]:
    """List the models of an ensemble, which is a list, or ``a.pt:b.pt`` as fairseq writes it."""
    if isinstance(model, str | PathLike):
        names = fspath(model).split(pathsep)
        return [Path(model)] if not all(names) or Path(model).exists() else list(map(Path, names))
    if not model:
        raise UserError("an ensemble needs at least one model")
    return list(map(Path, model))


def require_model(path: Path, device: str | None = None, depth: int | None = None) -> None:
    """Refuse what is plainly wrong, without waiting for torch to load."""
    if device is not None:
        parse_device(device)
    if depth is not None and not (isinstance(depth, int) and depth >= 1):
        raise UserError(f"--depth must be a whole number of at least 1, not {depth!r}")
    if not path.exists():
        raise UserError(f"there is no checkpoint at {path}")


def _other_format(paths: list[Path], depth: int | None) -> ExportManifest | None:
    """Return the manifest of an export for another library, and None for checkpoints."""
    for path in paths:
        manifest = read_export(path)
        if manifest is None or manifest["format"] == FAIRSEQ:
            continue
        name = manifest["format"]
        if name not in (CTRANSLATE2, HUGGINGFACE):
            raise UserError(
                f"this release cannot open an export of format {name}; upgrade fairseq-ext"
            )
        kind = f"{path} is a {name} export"
        if len(paths) > 1:
            raise UserError(f"{kind}, which cannot join an ensemble; give checkpoints")
        if depth is not None:
            raise UserError(
                f"{kind}, whose depth is fixed; export its checkpoint again with --depth {depth}"
            )
        return manifest
    return None


def _import_fairseq_quietly() -> None:
    """Two of fairseq's modules set up the process's logging, unless it has a handler already."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        import_module("fairseq")
    finally:
        logging.root.removeHandler(placeholder)


def _open_checkpoints(
    paths: list[Path],
    device: str | None,
    data_bins: tuple[Path, ...],
    subword_model: Path | None,
    depth: int | None,
) -> Engine:
    from fairseq_ext.serving.ensemble_engine import EnsembleEngine

    members = [_open_checkpoint(path, device, data_bins, subword_model, depth) for path in paths]
    return members[0] if len(members) == 1 else EnsembleEngine(members)


def _open_checkpoint(
    path: Path,
    device: str | None,
    data_bins: tuple[Path, ...],
    subword_model: Path | None,
    depth: int | None,
) -> "FairseqEngine":
    from fairseq_ext.checkpoints.finding import find_checkpoint
    from fairseq_ext.checkpoints.preprocessing import carry_over
    from fairseq_ext.checkpoints.reading import Checkpoint
    from fairseq_ext.checkpoints.trained import TrainedModel
    from fairseq_ext.serving.depth import set_depth
    from fairseq_ext.serving.fairseq_engine import FairseqEngine
    from fairseq_ext.serving.ranking import rank_layers

    checkpoint = Checkpoint(find_checkpoint(path))
    trained = TrainedModel.from_checkpoint(checkpoint, *data_bins)
    carry_over(checkpoint, trained.description, subword_model)
    engine = FairseqEngine(trained, device)
    if depth is not None:
        rank = partial(rank_layers, trained, [*data_bins, checkpoint.data_bin])
        set_depth(trained, depth, {}, rank=rank)
    return engine
