"""A scores folder: what ``evaluate --save`` writes, and ``compare`` and ``report`` read."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean

from fairseq_ext.errors import UserError
from fairseq_ext.formats import score_files
from fairseq_ext.formats.folders import output_file, read_manifest
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.lines import read_lines

logger = logging.getLogger(__name__)

VERSION = 2
"""Version 2 adds further references. Scores against one reference are still written as 1."""
FOLDER = "scores"
"""A recipe keeps its scores in this subfolder of the run folder."""
METRICS = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "tokenised_bleu": "tokenised BLEU"}


@dataclass
class Cost:
    """What one sentence costs when it is translated on its own."""

    flops: float | None
    """This is a mean over the sentences. CTranslate2's operations cannot be counted."""
    latency_ms: float
    """This is their median."""
    sentences: int
    conditions: str
    """It names the search and the machine."""


@dataclass
class PairScores:
    """The scores of one language pair by metric, with the texts exactly as they were scored."""

    scores: dict[str, float]
    texts: dict[str, list[str]]
    """The sources, hypotheses and references, and perhaps the last two as the papers' tokens.

    Further references are ``references2``, ``references3`` and so on.
    """
    depths: dict[str, int]
    parameters: int
    tokeniser: str | None = None
    """BLEU used this tokeniser of sacreBLEU. The first release stored none, and used 13a."""
    signatures: dict[str, str] = field(default_factory=dict)
    cost: Cost | None = None
    """Earlier releases measured none."""

    @property
    def reference_count(self) -> int:
        return sum(kind.startswith("references") for kind in self.texts)

    def scored(self, metric: str) -> list[list[str]]:
        """Return the hypotheses, and then each of the references, as `metric` takes them."""
        prefix = "tokenised_" if metric == "tokenised_bleu" else ""
        kinds = "hypotheses", *score_files.reference_kinds(self.reference_count)
        return [self.texts[prefix + kind] for kind in kinds]

    def with_score(self, metric: str, tokeniser: str) -> "PairScores":
        """Return a copy that has `metric` computed from the texts."""
        from fairseq_ext.text.scoring import Scorer  # the commands' help does without sacreBLEU

        score, signature = Scorer(tokeniser).score(metric, *self.scored(metric))
        return replace(
            self,
            scores=self.scores | {metric: score},
            signatures=self.signatures | {metric: signature},
            tokeniser=tokeniser if metric == "bleu" else self.tokeniser,
        )


@dataclass
class Evaluation:
    """The scores of one model on one split, by language pair."""

    split: str
    pairs: dict[str, PairScores]
    signatures: dict[str, str]
    """Each metric has one. Where the pairs differ, it lists their values, as in ``tok:13a,zh``."""

    @classmethod
    def of(cls, split: str, pairs: dict[str, PairScores]) -> "Evaluation":
        """Gather pairs that each have their own signatures."""
        metrics = next(iter(pairs.values())).signatures
        merged = {m: _merge(each.signatures[m] for each in pairs.values()) for m in metrics}
        return cls(split=split, pairs=pairs, signatures=merged)

    def mean(self, metric: str) -> float:
        return fmean(each.scores[metric] for each in self.pairs.values())

    def signature(self, pair: str, metric: str) -> str:
        return self.pairs[pair].signatures.get(metric) or self.signatures[metric]

    def signature_lines(self) -> list[str]:
        """Return a line for each signature, which names its pairs unless it holds for all."""
        lines = []
        for metric in self.signatures:
            pairs_by_signature: dict[str, list[str]] = {}
            for pair in self.pairs:
                pairs_by_signature.setdefault(self.signature(pair, metric), []).append(pair)
            for signature, pairs in pairs_by_signature.items():
                which = f" ({', '.join(pairs)})" if len(pairs_by_signature) > 1 else ""
                lines.append(f"{METRICS[metric]} {signature}{which}")
        return lines

    def rescored(self, metric: str, tokenisers: Mapping[str, str]) -> "Evaluation":
        """Return a copy with `metric` computed anew for the pairs that `tokenisers` names."""
        pairs = {}
        for name, each in self.pairs.items():
            each = replace(each, signatures=self.signatures | each.signatures)
            pairs[name] = each.with_score(metric, tokenisers[name]) if name in tokenisers else each
        return self.of(self.split, pairs)

    def to_json(self) -> dict[str, object]:
        pairs = {
            name: {
                **each.scores,
                "sentences": len(each.texts["hypotheses"]),
                "references": each.reference_count,
                "depths": each.depths,
                "parameters": each.parameters,
                "tokeniser": each.tokeniser,
                "signatures": self.signatures | each.signatures,
                **({"cost": asdict(each.cost)} if each.cost else {}),
            }
            for name, each in self.pairs.items()
        }
        means = {metric: self.mean(metric) for metric in self.signatures}
        return {"split": self.split, "pairs": pairs, "mean": means, "signatures": self.signatures}

    def save(self, folder: Path) -> None:
        """Write the texts, and the scores last, so that they never stand beside other texts."""
        texts = {
            score_files.text_name(self.split, name, kind): lines
            for name, each in self.pairs.items()
            for kind, lines in each.texts.items()
        }
        score_files.require_room(folder, self.split, texts)
        version = VERSION if any(each.reference_count > 1 for each in self.pairs.values()) else 1

        def write(name: str, text: str) -> None:
            with output_file(folder / name) as partial:
                partial.write_bytes(text.encode())

        def write_manifest(content: Mapping[str, object]) -> None:
            manifest = {"format_version": version, **content}
            write(f"{self.split}.json", json.dumps(manifest, indent=2) + "\n")

        write_manifest({"split": self.split, "signatures": {}})
        for name, lines in texts.items():
            write(name, "".join(f"{line}\n" for line in lines))
        write_manifest(self.to_json())

    @classmethod
    def find(cls, folder: Path, split: str = "test") -> "Evaluation | None":
        """Read the scores in a scores folder, or in a run folder that has one."""
        path = score_files.find_manifest([folder, folder / FOLDER], split)
        if path is None or "pairs" not in (stored := read_manifest(path, VERSION)):
            return None
        metrics, pairs = stored["signatures"], {}
        for name, each in stored["pairs"].items():
            texts = {
                kind: _read(path.with_name(score_files.text_name(split, name, kind)), each)
                for kind in score_files.kinds(
                    "tokenised_bleu" in metrics, each.get("references", 1)
                )
            }
            pairs[name] = PairScores(
                scores={metric: each[metric] for metric in metrics},
                texts=texts,
                depths=each["depths"],
                parameters=each["parameters"],
                tokeniser=each.get("tokeniser"),
                signatures=each.get("signatures", {}),
                cost=Cost(**each["cost"]) if each.get("cost") else None,
            )
        return cls(split=split, pairs=pairs, signatures=metrics)._with_right_tokenisers(path)

    def _with_right_tokenisers(self, path: Path) -> "Evaluation":
        """Mend the first release's BLEU for the languages that 13a cannot split."""
        from fairseq_ext.text.tokenisers import BY_SPACES, default_tokeniser

        defaults = {
            name: default_tokeniser(Pair.parse(name).target, each.texts["references"])
            for name, each in self.pairs.items()
            if each.tokeniser is None and "bleu" in each.scores
        }
        wrong = {name: tokeniser for name, tokeniser in defaults.items() if tokeniser != BY_SPACES}
        if not wrong:
            return self
        logger.warning(
            "%s has BLEU by the tokeniser 13a, which is wrong for %s, so that was scored anew "
            "from the saved texts; run evaluate --save again to mend the file%s",
            path,
            ", ".join(wrong),
            " and its tokenised BLEU" * ("tokenised_bleu" in self.signatures),
        )
        return self.rescored("bleu", wrong)


def _read(path: Path, stored: Mapping[str, object]) -> list[str]:
    lines = list(read_lines(path))
    if len(lines) != stored["sentences"]:
        raise UserError(
            f"{path} has {len(lines)} lines, but {stored['sentences']} were scored; "
            "run evaluate --save again"
        )
    return lines


def _merge(signatures: Iterable[str]) -> str:
    values: dict[str, dict[str, None]] = {}
    for signature in signatures:
        for key, _, value in (part.partition(":") for part in signature.split("|")):
            values.setdefault(key, {}).update(dict.fromkeys(value.split(",")))
    return "|".join(f"{key}:{','.join(each)}" for key, each in values.items())
