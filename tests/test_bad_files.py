"""Files that are damaged, foreign, too new or too large; and random files that are merely odd."""

import csv
import gzip
import io
import lzma
import os
import random
import shutil
import zipfile

import pytest
import torch

from fairseq_ext import UserError
from fairseq_ext.corpus import archives
from fairseq_ext.corpus.discovery.raw_folder import RawFolder
from fairseq_ext.text.languages import Pair
from fairseq_ext.text.lines import MAX_LINE, clean
from tests import corpora
from tests.commands import GATED, PLUGIN, ext, ok, spawn, train, words

PAIR = Pair("en", "es")


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def spoil(kind, whole, path):
    state = torch.load(whole)
    if kind == "cut":
        path.write_bytes(whole.read_bytes()[:50_000])
    elif kind == "text":
        path.write_text("version https://git-lfs.github.com/spec/v1\n")
    else:
        state["task_state"]["fairseq_ext"]["format_version"] += 98 * (kind == "newer")
        contents = {
            "foreign": state["model"],
            "newer": state,
            "code": {**state, "x": MakesAFolder(path.parent / "ran")},
        }
        torch.save(contents[kind], path)


CHECKPOINTS = {
    "cut": "is cut off",
    "text": "is not a checkpoint",
    "foreign": "not a fairseq checkpoint",
    "newer": "format version 99",
    "code": "could run code",
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_bad_checkpoint_is_named_by_our_commands_and_on_resuming(kind, learned, data, tmp_path):
    spoil(kind, learned.last, path := tmp_path / "checkpoint_last.pt")
    assert CHECKPOINTS[kind] in ext("translate", path).error
    with pytest.raises(UserError, match=CHECKPOINTS[kind]):
        train(data, tmp_path, GATED, "--max-update 1")
    assert not (tmp_path / "ran").exists()


def test_fairseq_generate_names_a_checkpoint_that_carries_code(learned, data, tmp_path):
    spoil("code", learned.last, path := tmp_path / "model.pt")
    run = spawn("fairseq-generate", *words(data, PLUGIN, "-s en -t es --path", path))
    assert "mkdir, which could run code" in run.stderr
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "ran").exists()


def test_a_dictionary_that_does_not_fit_the_text_is_named(data, tmp_path):
    wrong = shutil.copytree(data, tmp_path / "bin")
    for path in wrong.glob("dict.*.txt"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:20]))
    with pytest.raises(UserError, match=r"dict\.\w+\.txt"):
        train(wrong, tmp_path, GATED, "--max-update 1")


def test_an_endless_line_is_refused_unless_it_may_be_cut(learned, tmp_path):
    endless = b"red cat\n" + b"a" * (3 * MAX_LINE) + b"\nblue dog runs\n"
    corpora.write(tmp_path / "raw", {f"train.{side}.gz": gzip.compress(endless) for side in PAIR})
    error = ext("prepare", tmp_path / "raw", "--lang-pairs en-es --out", tmp_path / "bin").error
    assert "line 2, is longer than the limit of 1,000,000 characters" in error
    command = "translate", learned.best, "-t es --beam 1"
    assert "line 2, is longer than the limit" in ext(*command, stdin=endless).error
    lines = ok(*command, "--verbatim", stdin=endless).out.splitlines()
    assert (len(lines), lines[2]) == (3, "azul perro corre")


@pytest.mark.parametrize("name", ["big.zip", "big.tar.gz"])
def test_an_archive_past_the_limit_is_refused_before_its_file_is_written(
    name, tmp_path, monkeypatch
):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 999)
    if name.endswith(".zip"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("train.en", bytes(1000))
    else:
        (tmp_path / name).write_bytes(corpora.tar({"train.en": bytes(1000)}))
    with pytest.raises(UserError, match="unpacks to more than the limit"):
        archives.unpack(tmp_path / name, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def random_rows(rng):
    pieces = [
        "word",
        "niño",
        "e\u0301",
        "日本",
        "😀",
        '"',
        "'",
        ",",
        ";",
        "<b>",
        "&",
        "=",
        "\\",
        "None",
        "\u2028",
        "\x85",
    ]
    return [
        tuple(f"{side} {' '.join(rng.choices(pieces, k=rng.randint(0, 6)))} end" for side in "ab")
        for _ in range(rng.randint(3, 12))
    ]


def save_somehow(rng, rows, folder):
    form = rng.choice(["sides", "tsv", "bars", "csv", "spreadsheet"])
    if form == "sides":
        files = {f"train.{PAIR}.{side}": [row[i] for row in rows] for i, side in enumerate(PAIR)}
    elif form in ("tsv", "bars"):
        files = {
            f"train.{PAIR}.txt": [("\t" if form == "tsv" else " ||| ").join(row) for row in rows]
        }
    else:
        table, delimiter = io.StringIO(), rng.choice(",;") if form == "csv" else "\t"
        header = [("es", "en")] if rng.random() < 0.5 else []
        ordered = [row[::-1] for row in rows] if header else rows
        csv.writer(table, delimiter=delimiter).writerows(header + ordered)
        files = {
            f"train.{PAIR}.{'csv' if form == 'csv' else 'tsv'}": table.getvalue().split("\r\n")[:-1]
        }
    for name, lines in files.items():
        end = rng.choice(["\n", "\r\n"])
        content = (end.join(lines) + end * rng.randrange(3)).encode(
            rng.choice(["utf-8", "utf-8-sig", "utf-16"])
        )
        suffix, compress = rng.choice([("", bytes), (".gz", gzip.compress), (".xz", lzma.compress)])
        corpora.write(folder, {name + suffix: compress(content)})


def read(folder):
    return list(RawFolder(folder, folder / "scratch").sources(PAIR)["train"].read(PAIR, None))


def test_random_text_comes_back_however_it_was_saved(tmp_path):
    for seed in range(400):
        rng = random.Random(seed)
        save_somehow(rng, rows := random_rows(rng), tmp_path / str(seed))
        assert read(tmp_path / str(seed)) == [tuple(map(clean, row)) for row in rows], seed


def test_random_damage_gives_whole_pairs_or_a_named_error(tmp_path):
    refused = 0
    for seed in range(400):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        save_somehow(rng, random_rows(rng), folder)
        path = rng.choice(sorted(folder.iterdir()))
        content, at = path.read_bytes(), rng.randrange(path.stat().st_size)
        path.write_bytes(content[:at] + rng.choice([b"", rng.randbytes(2) + content[at:]]))
        try:
            assert all(len(row) == 2 and "\n" not in "".join(row) for row in read(folder)), seed
        except UserError as error:
            assert path.name in str(error), seed
            refused += 1
    assert refused > 200
