"""Toy languages that a tiny model learns in seconds, and untrained models of them."""

import random
import sqlite3
from contextlib import closing

import numpy as np
import torch
from fairseq.data.data_utils import collate_tokens

from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.formats.description import Description
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.text.languages import parse_pairs
from tests.commands import SEED

WORDS = {
    "en": "red green blue cat dog bird runs sings sleeps here".split(),
    "es": "rojo verde azul gato perro ave corre canta duerme aquí".split(),
    "de": "rot grün blau Katze Hund Vogel läuft singt schläft hier".split(),
    "nl": "rood groen blauw kat hond vogeltje rent zingt slaapt daar".split(),
}


def write_corpus(folder, sizes=(("test", 30), ("valid", 20), ("train", 900))):
    """Word-for-word translations, with no sentence twice."""
    rng, seen = random.Random(0), set()
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes:
        sentences = []
        while len(sentences) < size:
            sentence = tuple(rng.sample(range(10), rng.randint(3, 5)))
            if sentence not in seen:
                seen.add(sentence)
                sentences.append(sentence)
        for language, lexicon in WORDS.items():
            text = "".join(" ".join(lexicon[i] for i in each) + "\n" for each in sentences)
            (folder / f"{split}.{language}").write_text(text, encoding="utf-8")
    return folder


def lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def build(
    arch="latent_transformer", pairs="en-de,en-es", task="ext_translation", noise=0.05, **flags
):
    """A small model whose every parameter is random, gate logits included."""
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *(f"w{i}" for i in range(20))]
    sizes = {
        "encoder_layers": 3,
        "decoder_layers": 4,
        "encoder_embed_dim": 16,
        "encoder_ffn_embed_dim": 32,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "dropout": 0.0,
    }
    if task != "ext_translation":
        sizes["stack_flags"] = []  # so that the sizes of the missing stack do not count as mistakes
    torch.manual_seed(SEED)
    description = Description(parse_pairs(pairs), symbols, symbols, task=task)
    trained = TrainedModel.build(description, {"arch": arch} | sizes | flags)
    with torch.no_grad():
        for parameter in trained.model.parameters():
            parameter.add_(noise * torch.randn_like(parameter))
    return trained


def commit(model, **masks):
    for stack, mask in masks.items():
        gates_of(model)[stack].commit(torch.tensor(mask))


def batch(pairs=("en-de", "en-es", "en-de", "en-es", "en-es")):
    """Sentences of unequal lengths, so that both sides are padded."""
    generator = torch.Generator().manual_seed(1)

    def sentences(lengths):
        words = [torch.randint(4, 24, (n,), generator=generator) for n in lengths[: len(pairs)]]
        return [torch.cat([each, torch.tensor([2])]) for each in words]

    sources, targets = sentences([6, 3, 5, 2, 4]), sentences([3, 5, 2, 5, 4])
    inputs = {
        "src_tokens": collate_tokens(sources, 1, left_pad=True),
        "src_lengths": torch.tensor([len(each) for each in sources]),
        "prev_output_tokens": collate_tokens(targets, 1, 2, move_eos_to_beginning=True),
        "pairs": list(pairs),
    }
    return {
        "net_input": inputs,
        "target": collate_tokens(targets, 1),
        "ntokens": sum(map(len, targets)),
        "pairs": list(pairs),
    }


def without_pairs(inputs):
    return {name: value for name, value in inputs.items() if name != "pairs"}


def weights(checkpoint):
    return torch.load(checkpoint, weights_only=True)["model"]


def assert_same_weights(first, second, **tolerance):
    torch.testing.assert_close(
        weights(first), weights(second), **(tolerance or {"rtol": 0, "atol": 0})
    )


def lca_records(path):
    with closing(sqlite3.connect(path / "lca.sqlite" if path.is_dir() else path)) as db:
        return sorted(db.iterdump())


def write_domains(folder):
    """Bright images are of class 1, and bound sequences hold GGGGGG. Returns their folders."""
    rng = np.random.default_rng(0)
    (images := folder / "cifar").mkdir(parents=True)
    (dna := folder / "dna").mkdir()
    for name, count in (("data_batch_1.bin", 60), ("test_batch.bin", 10)):
        labels = rng.integers(2, size=(count, 1))
        pixels = rng.integers(100, size=(count, 3072)) + 150 * labels
        np.hstack([labels, pixels]).astype(np.uint8).tofile(images / name)
    for name in ("x.train.seq", "x.test.seq"):
        rows = (f"A\t{''.join(rng.choice(list('ACT'), 20))}GGGGGG\t1\n" for _ in range(20))
        (dna / name).write_text("FoldID\tseq\tBound\n" + "".join(rows))
    return images, dna
