"""Finds the scores of the systems that a user names."""

import os
from glob import glob
from pathlib import Path

from fairseq_ext.errors import UserError
from fairseq_ext.formats.scores import Evaluation


def find_systems(arguments: list[str]) -> dict[str, list[Path]]:
    """Read ``NAME=PATH,PATH``, where a path may be a pattern; a lone path is its own name."""
    systems: dict[str, list[Path]] = {}
    for argument in arguments:
        name, listed = argument, argument
        if "=" in argument and not Path(argument).exists():
            name, _, listed = argument.rpartition("=")
        for pattern in [listed] if Path(listed).exists() else listed.split(","):
            expanded = os.path.expanduser(pattern)  # noqa: PTH111  (keeps a final slash)
            found = [expanded] if Path(expanded).exists() else sorted(glob(expanded))  # noqa: PTH207
            if not pattern or not found:
                raise UserError(f"'{pattern}' matches nothing; write a system as NAME=RUN,RUN")
            systems.setdefault(name, []).extend(map(Path, found))
    for name, paths in systems.items():
        if len({path.resolve() for path in paths}) < len(paths):
            raise UserError(f"{name} names a run twice, which would shrink its standard error")
    return systems


def scores_of(
    path: Path, split: str, data: Path | None, tokenised: bool, cost_sentences: int | None = None
) -> Evaluation:
    """Return the scores saved at `path`, or with `data` those that the model there gets now."""
    if data is None:
        saved = Evaluation.find(path, split)
        if saved is None:
            raise UserError(
                f"{path} holds no {split} scores; write them with evaluate --save, or pass --data"
            )
        return saved
    from fairseq_ext.analysis.scoring.scores import evaluate
    from fairseq_ext.formats.databin import DataBin
    from fairseq_ext.serving.loading import load_translator

    model = load_translator(path, None, data)
    return evaluate(model, DataBin(data), split, tokenised=tokenised, cost_sentences=cost_sentences)
