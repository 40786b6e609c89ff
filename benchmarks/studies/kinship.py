"""Do related languages keep the same layers, where data is unequal and capacity is short?"""

import lzma
from itertools import combinations, islice
from pathlib import Path

import numpy as np

from benchmarks.common import print_markdown
from benchmarks.studies.trials import HIGH_RATE, SEEDS, Trial, perform_all, prepare
from fairseq_ext.checkpoints.finding import open_model

SENTENCES = {"es": 20000, "fr": 2500, "de": 20000, "nl": 2500, "sv": 1000, "fi": 5000, "tr": 1000}
FAMILIES = ["romance"] * 2 + ["germanic"] * 3 + ["uralic", "turkic"]  # in the order of SENTENCES
FROM_ENGLISH = [f"en-{language}" for language in SENTENCES]
INTO_ENGLISH = [f"{language}-en" for language in SENTENCES]
SHUFFLES = 10_000

_MODEL = (
    "system=latent_decoder model.decoder_layers=6 +model.target_layers=2 "
    "model.encoder_embed_dim=32 model.encoder_ffn_embed_dim=128 "
    f"+task.sampling_temperature=2 {HIGH_RATE}"
)


def _cut(raw: Path, out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    for language, size in SENTENCES.items():
        for split, count in (("train", size), ("valid", 200), ("test", 200)):
            name = f"{split}.{language}-en.tsv"
            with lzma.open(raw / f"{name}.xz") as lines:
                (out / name).write_bytes(b"".join(islice(lines, count)))
    return out


def run(raw: Path, out: Path) -> None:
    if not (data := out / "data-bin").exists():
        prepare(_cut(raw, out / "raw"), ",".join(FROM_ENGLISH + INTO_ENGLISH), data)
    trial = Trial(folder=out / "latent", data=data, overrides=_MODEL)
    trials = [trial.with_seed(seed) for seed in SEEDS]
    perform_all(trials)
    groupings = {
        "Related targets, from English": (FROM_ENGLISH, FAMILIES),
        "Related sources, into English": (INTO_ENGLISH, FAMILIES),
        "The same direction": (FROM_ENGLISH + INTO_ENGLISH, ["from"] * 7 + ["into"] * 7),
    }
    rows = []
    for title, (pairs, groups) in groupings.items():
        masks = np.stack([_masks(trial, pairs) for trial in trials])
        rows.append([title, *(f"{x:.2f}" for x in permutation_test(masks, groups))])
    print_markdown(["Kin", "Their distance", "By chance", "p"], rows)


def _masks(trial: Trial, pairs: list[str]) -> np.ndarray:
    gates = open_model(trial.folder / "checkpoint_last.pt").gates["decoder"]
    return gates.mask()[gates.row_indices(pairs)].numpy()


def permutation_test(masks: np.ndarray, groups: list[str]) -> tuple[float, float, float]:
    """Return the mean Hamming distance within groups, its mean under shuffling, and a one-sided p.

    `masks` is [seeds, rows, layers], and each seed's rows are shuffled on their own.
    """
    kin = [(a, b) for a, b in combinations(range(len(groups)), 2) if groups[a] == groups[b]]
    first, second = np.array(kin).T

    def distance(each: np.ndarray) -> float:
        return float((each[:, first] != each[:, second]).sum(-1).mean())

    rng, seen = np.random.default_rng(0), distance(masks)
    chance = np.array(
        [distance(np.stack([rng.permutation(seed) for seed in masks])) for _ in range(SHUFFLES)]
    )
    return seen, float(chance.mean()), float((1 + (chance <= seen + 1e-9).sum()) / (1 + SHUFFLES))
