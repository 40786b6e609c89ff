"""A scores folder: what ``evaluate --save`` writes, and ``compare`` and ``report`` read."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from fairseq_ext.errors import UserError
from fairseq_ext.formats.folders import read_manifest, replacing_file
from fairseq_ext.formats.lines import read_lines

VERSION = 1
FOLDER = "scores"
"""Where a recipe keeps it, in the run folder."""
METRICS = {"bleu": "BLEU", "chrf": "chrF", "tokenised_bleu": "tokenised BLEU"}

_TEXTS = {
    "hypotheses": "txt",
    "references": "ref",
    "sources": "src",
    "tokenised_hypotheses": "tok.txt",
    "tokenised_references": "tok.ref",
}


@dataclass
class PairScores:
    scores: dict[str, float]
    """By metric."""
    texts: dict[str, list[str]]
    """Exactly as scored: sources, hypotheses and references, and perhaps tokenised ones."""
    depths: dict[str, int]
    parameters: int

    def scored(self, metric: str) -> tuple[list[str], list[str]]:
        """The hypotheses and the references that `metric` takes."""
        prefix = "tokenised_" if metric == "tokenised_bleu" else ""
        return self.texts[f"{prefix}hypotheses"], self.texts[f"{prefix}references"]


@dataclass
class Evaluation:
    split: str
    pairs: dict[str, PairScores]
    signatures: dict[str, str]
    """By metric."""

    def mean(self, metric: str) -> float:
        return fmean(each.scores[metric] for each in self.pairs.values())

    def to_json(self) -> dict[str, Any]:
        pairs = {
            name: {
                **each.scores,
                "sentences": len(each.texts["hypotheses"]),
                "depths": each.depths,
                "parameters": each.parameters,
            }
            for name, each in self.pairs.items()
        }
        means = {metric: self.mean(metric) for metric in self.signatures}
        return {"split": self.split, "pairs": pairs, "mean": means, "signatures": self.signatures}

    def save(self, folder: Path) -> None:
        """The scores go first and come last, so they never stand beside other translations."""
        path = folder / f"{self.split}.json"
        folder.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        for name, each in self.pairs.items():
            for kind, lines in each.texts.items():
                text = "".join(f"{line}\n" for line in lines)
                (folder / f"{self.split}.{name}.{_TEXTS[kind]}").write_bytes(text.encode())
        content = {"format_version": VERSION, **self.to_json()}
        with replacing_file(path) as partial:
            partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def find(cls, folder: Path, split: str = "test") -> "Evaluation | None":
        """In a scores folder, or in a run folder that has one."""
        paths = (place / f"{split}.json" for place in (folder, folder / FOLDER))
        path = next((each for each in paths if each.is_file()), None)
        if path is None:
            return None
        stored, pairs = read_manifest(path, VERSION), {}
        metrics = stored["signatures"]
        kinds = [k for k in _TEXTS if "tokenised_bleu" in metrics or "tokenised" not in k]
        for name, each in stored["pairs"].items():
            files = {kind: path.with_name(f"{split}.{name}.{_TEXTS[kind]}") for kind in kinds}
            texts = {kind: list(read_lines(file)) for kind, file in files.items()}
            for kind, lines in texts.items():
                if len(lines) != each["sentences"]:
                    raise UserError(
                        f"{files[kind]} has {len(lines)} lines, but {each['sentences']} were "
                        "scored; run evaluate --save again"
                    )
            scores = {metric: each[metric] for metric in metrics}
            pairs[name] = PairScores(scores, texts, each["depths"], each["parameters"])
        return cls(split, pairs, metrics)
