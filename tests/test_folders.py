"""No command touches its input, or a file that it did not write."""

import json
import shutil

import pytest

from fairseq_ext import UserError
from fairseq_ext.formats import folders
from fairseq_ext.formats.demo import demo_folder
from fairseq_ext.formats.digests import file_digest
from tests.commands import ROOT, ext, ok

STORED = ROOT / "tests/stored"
OLD, NEW = {"a": "old", "sub/b": "old", "gone/c": "old"}, {"a": "new", "sub/b": "new", "d": "new"}


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make(folder, files, inputs=()):
    with folders.replacing(folder, "m.json", 1, inputs) as staging:
        put(staging, files)
        folders.write_manifest(staging / "m.json", 1, {})


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def texts(folder):
    return {name: data.decode() for name, data in contents(folder).items() if name != "m.json"}


def test_the_users_files_stay_at_any_depth(tmp_path):
    mine = {"notes": "mine", "sub/notes": "mine", "sub/deep/er": "mine"}
    make(out := tmp_path / "out", OLD)
    put(out, mine)
    make(out, NEW, inputs=[out / "sub/deep"])
    assert texts(out) == NEW | mine
    assert not (out / "gone").exists()
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("change", ["edited", "same name", "linked file", "linked folder"])
def test_what_the_user_put_in_our_place_is_refused(change, tmp_path):
    make(out := tmp_path / "out", OLD)
    if change.startswith("linked"):
        name = "a" if change == "linked file" else "sub"
        (out / name).rename(tmp_path / name)
        (out / name).symlink_to(tmp_path / name)
    else:
        put(out, {"sub/b" if change == "edited" else "d": "own"})
    before = contents(tmp_path)
    with pytest.raises(UserError, match="was changed" if change == "edited" else "in the way"):
        make(out, NEW)
    assert contents(tmp_path) == before


def test_an_input_is_found_behind_a_link_and_a_manifest_reaches_nothing_outside(tmp_path):
    make(out := tmp_path / "out", OLD)
    put(tmp_path, {"raw/own": "mine"})
    (tmp_path / "raw/link").symlink_to(out / "sub/b")
    for given in (out, out / "sub", out / "a", tmp_path / "raw"):
        with pytest.raises(UserError, match="would replace the input"):
            make(out, NEW, inputs=[given])
    manifest, own = json.loads((out / "m.json").read_text()), tmp_path / "raw/own"
    manifest["checksums"] |= dict.fromkeys(["../raw/own", str(own)], file_digest(own))
    (out / "m.json").write_text(json.dumps(manifest))
    make(out, NEW)
    assert (tmp_path / "raw/own").read_text() == "mine"


@pytest.mark.parametrize("step", range(7))
def test_a_swap_that_fails_is_undone_and_one_that_is_killed_can_be_repeated(
    step, tmp_path, monkeypatch
):
    make(out := tmp_path / "out", OLD)
    put(out, mine := {"sub/notes": "mine"})
    before, move, steps = contents(out), shutil.move, iter(range(99))

    def failing(source, target):
        if next(steps) == step:
            shutil.copytree(out, tmp_path / "killed")  # as a kill would leave it
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", failing)
        make(out, NEW)
    assert contents(out) == before
    with pytest.raises(UserError, match="cut short"):
        folders.read_manifest(tmp_path / "killed/m.json", 1)
    make(tmp_path / "killed", NEW)
    assert texts(tmp_path / "killed") == NEW | mine


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("data-bin", ["prepare", STORED / "v1/raw", "--lang-pairs de-en --vocab-size 70"]),
        ("pruned", ["export", STORED / "v1/run"]),
    ],
)
def test_a_folder_without_checksums_is_refused_whole(name, command, tmp_path):
    before = contents(out := shutil.copytree(STORED / "v1" / name, tmp_path / name))
    assert "is from an earlier release" in ext(*command, "--out", out).error
    assert contents(out) == before


def test_an_export_replaces_neither_its_source_nor_an_edited_card(tmp_path):
    out = shutil.copytree(STORED / "v2/methods/chosen-depths", tmp_path / "out")
    before, command = contents(out), ("export", STORED / "v1/pruned", "--out", out)
    for source in (out, out / "model.pt"):
        error = ext("export", source, "--format ctranslate2 --out", out).error
        assert "would replace the input" in error
    assert contents(out) == before
    put(out, {"README.md": "My notes.\n"})
    assert "README.md was changed" in ext(*command).error
    (out / "README.md").write_bytes(before["README.md"])
    ok(*command)
    assert contents(out).keys() == contents(STORED / "v1/pruned").keys()


def write(path, text):
    with folders.output_file(path) as partial:
        partial.write_text(text)


@pytest.mark.parametrize("change", ["edited", "renamed", "linked"])
def test_a_lone_file_is_replaced_only_while_it_is_as_we_wrote_it(change, tmp_path):
    for text in ("first", "second"):
        write(path := tmp_path / "a chart\né.svg", text)
    assert path.read_text() == "second"
    if change == "edited":
        path.write_text("mine")
    elif change == "renamed":
        path = path.rename(tmp_path / "kept.svg")
    else:
        path.symlink_to(path.rename(tmp_path / "kept.svg"))
    before = contents(tmp_path)
    with pytest.raises(UserError, match="move or delete it"):
        write(path, "third")
    assert contents(tmp_path) == before


def test_the_demo_removes_only_what_it_recorded(tmp_path):
    mine = {"run/notes.txt": "mine", "run/checkpoint_mine.pt": "mine", "raw/train.fi": "mine"}
    for _ in range(2):
        with demo_folder(tmp_path, "a demo"):
            assert not (tmp_path / "run/checkpoint_last.pt").exists()
            put(tmp_path, {"run/checkpoint_last.pt": "ours", "raw/train.en": "ours"})
        put(tmp_path, mine)
    put(tmp_path, {"raw/train.en": "edited"})
    with pytest.raises(UserError, match=r"train\.en was changed"), demo_folder(tmp_path, ""):
        pass
    (tmp_path / "demo.json").unlink()
    with demo_folder(tmp_path, ""):
        assert texts(tmp_path / "earlier-1") == {
            "run/checkpoint_last.pt": "ours",
            "raw/train.en": "edited",
        }
    assert mine.items() <= texts(tmp_path).items()
