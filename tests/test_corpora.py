"""fairseq-ext download and extract."""

import gzip
import hashlib
import json

import pytest

from fairseq_ext.corpus.public.downloads import CORPORA
from tests import corpora, toy
from tests.commands import ext, ok


def download(corpus, site, out, *flags):
    return ext("download", corpus, "--mirror", site.url, "--out", out, *flags)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "404"),
        (lambda _: b"\n<!DOCTYPE html><html>Moved</html>", "sent a web page"),
        (lambda whole: whole[: len(whole) // 2], "is cut off"),
        (lambda whole: whole[:-4], "is cut off"),
        (lambda _: corpora.tar({"../outside": b"x"}), "leaves the archive's folder"),
    ],
)
def test_a_bad_download_is_named_and_leaves_nothing(damage, message, raw, site, tmp_path):
    if damage is not None:
        corpora.write(site.folder, {n: damage(whole) for n, whole in corpora.iwslt14(raw).items()})
    assert message in download("iwslt14", site, tmp_path / "cache").error
    assert not list(tmp_path.glob("cache/*"))
    assert not (tmp_path / "outside").exists()


def test_a_file_is_held_to_its_checksum_when_it_arrives_and_when_it_is_reused(
    raw, site, tmp_path, monkeypatch
):
    files, cache = corpora.multi30k(raw), tmp_path / "cache"
    corpora.write(site.folder, files)
    assert "--no-checksum" in download("multi30k", site, cache, "--lang-pairs de-en").error
    assert not list(cache.iterdir())
    for name, content in files.items():
        right = hashlib.sha256(content).hexdigest()
        monkeypatch.setitem(CORPORA["multi30k"].files, name, right)
    assert download("multi30k", site, cache, "--lang-pairs de-en").error is None
    assert {path.name for path in cache.iterdir()} == set(files)
    (cache / "val.en.gz").write_bytes(gzip.compress(b"changed"))
    assert (
        "val.en.gz has the checksum"
        in download("multi30k", site, cache, "--lang-pairs de-en").error
    )


def extract(corpus, files, pairs, folder):
    source = corpora.write(folder / "source", files)
    return ext("extract", corpus, source, "--lang-pairs", pairs, "--out", folder / "raw")


def test_the_ted_table_loses_its_missing_cells_and_keeps_its_quotes(raw, tmp_path):
    run = extract("ted", corpora.ted(raw), "az-en,en-pt-br,ko-en", tmp_path)
    assert "has no ko-en" in run.log
    english = corpora.sentences(raw, "train", "en")
    assert toy.lines(tmp_path / "raw/train.az-en.en") == ['"' + english[3], *english[4:]]
    assert len(toy.lines(tmp_path / "raw/train.en-pt_br.pt_br")) == len(english)
    ok("prepare", tmp_path / "raw", "--out", tmp_path / "bin")
    manifest = json.loads((tmp_path / "bin/data-bin.json").read_text())
    assert (manifest["pairs"], manifest["options"]["tokenised"]) == (["az-en", "en-pt_br"], True)


def test_iwslt14_follows_the_published_protocol(raw, tmp_path):
    assert extract("iwslt14", corpora.iwslt14(raw), "de-en", tmp_path).error is None
    train, valid, test = (toy.lines(tmp_path / f"raw/{split}.de-en.de") for split in corpora.SIZES)
    kept = ["a title", "text , here .", *map(str.lower, corpora.sentences(raw, "train", "de"))]
    assert valid == kept[22::23]
    assert train == [line for line in kept if line not in valid]
    assert [line.split()[0] for line in test] == ["2010", "2012", "2010", "2011", "2012"]
    assert toy.lines(tmp_path / "raw/test.de-en.en")[0].startswith("2010 it &apos;s ")


def test_tokenised_multi30k_is_in_lower_case_with_plain_quotes(raw, tmp_path):
    files = corpora.multi30k(raw)
    for side, line in {"en": "A Boy's dog runs.", "de": "Ein „Hund“ rennt."}.items():
        files[f"val.{side}.gz"] = gzip.compress(line.encode())
    assert extract("multi30k-tokenised", files, "en-de", tmp_path).error is None
    assert toy.lines(tmp_path / "raw/valid.en-de.en") == ["a boy &apos;s dog runs ."]
    assert toy.lines(tmp_path / "raw/valid.en-de.de") == ["ein &quot; hund &quot; rennt ."]


def test_a_wrong_corpus_is_named_and_the_earlier_output_stays(raw, tmp_path):
    extract("iwslt15", corpora.iwslt15(raw), "en-vi", tmp_path)
    assert "has no train.de" in extract("multi30k", {}, "de-en", tmp_path).error
    assert "has none of en-az" in extract("ted", {}, "en-az", tmp_path).error
    assert "must match" in extract("iwslt15", {"tst2013.vi": b"one\n"}, "en-vi", tmp_path).error
    assert len(toy.lines(tmp_path / "raw/test.en-vi.vi")) == corpora.SIZES["test"]
