"""A corpus past a limit of size or nesting is refused by name."""

import json
import shutil
import zipfile
from types import SimpleNamespace

import pytest

from fairseq_ext import UserError
from fairseq_ext.corpus import archives
from fairseq_ext.corpus.readers import workbook as workbooks
from fairseq_ext.text.lines import MAX_LINE
from tests import corpora
from tests.corpus_files import read, workbook, xliff_2

ROW = '{"en": "a", "es": "b"}'


@pytest.mark.parametrize("depth", [101, 2000])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")])
@pytest.mark.parametrize("form", ["{}", ROW + "\n{}\n", "[" + ROW + ", {}]"])
def test_deep_json_is_refused(depth, brackets, form, tmp_path):
    nested = f"{brackets[0] * depth}1{brackets[1] * depth}"
    with pytest.raises(UserError, match="limit of 100 levels"):
        read(tmp_path, {"train.json": form.replace("{}", nested)})


def test_a_long_text_is_refused_in_json_and_xml(tmp_path):
    rows = [("a" * (MAX_LINE + 1), "b")]
    for name, content in {"en-es.json": json.dumps(rows), "en-es.xlf": xliff_2(rows)}.items():
        with pytest.raises(UserError, match="limit of 1,000,000 characters"):
            read(tmp_path, {name: content}, raw=name)


def test_an_endless_json_string_is_refused_before_its_end_is_read(tmp_path):
    with pytest.raises(UserError, match="limit of 1,000,000 characters"):
        read(tmp_path, {"train.json": '[{"en": "' + "a" * (15 * MAX_LINE)})


@pytest.mark.parametrize("name", ["big.zip", "big.tar.gz"])
@pytest.mark.parametrize("limit", ["unpack it yourself", "free space on the disk"])
def test_an_archive_that_is_too_large_is_refused_before_its_file_is_written(
    name, limit, tmp_path, monkeypatch
):
    if "disk" in limit:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=999))
    else:
        monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 999)
    if name.endswith(".zip"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("train.en", bytes(1000))
    else:
        (tmp_path / name).write_bytes(corpora.tar({"train.en": bytes(1000)}))
    with pytest.raises(UserError, match=f"unpacks to more than the limit.*{limit}"):
        archives.unpack(tmp_path / name, tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_a_workbook_is_an_archive_too(tmp_path, monkeypatch):
    content = workbook(Sheet=[("a" * 30_000, "b")])
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 2 * len(content))
    with pytest.raises(UserError, match=r"unpacks to more than the limit.*as CSV"):
        read(tmp_path, {"train.en-es.xlsx": content})
