"""The public API, and the package's own house rules."""

import ast
import re
import sys
from collections import Counter
from importlib import import_module

import torch

import fairseq_ext
from tests.commands import ROOT, spawn

SOURCES = sorted((ROOT / "fairseq_ext").rglob("*.py"))
PUBLIC = {
    module: set(re.findall(r"`(\w+)`", names))
    for module, names in re.findall(
        r"^\| `([\w.]+)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE
    )
}
# Each module is the first import of a process, which shares only torch with the others.
FIRST_IMPORTS = """
import os, sys, torch
from importlib import import_module
for name in sys.argv[1:]:
    if not os.fork():
        module = import_module(name)
        [getattr(module, public) for public in getattr(module, "__all__", ())]
        os._exit(0)
    assert os.wait()[1] == 0, name
"""


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_the_page_lists_exactly_what_each_all_offers():
    offering = [module_name(path) for path in SOURCES if "\n__all__ =" in path.read_text()]
    assert {name: set(import_module(name).__all__) for name in offering} == PUBLIC


def test_any_public_module_may_be_the_first_import(tmp_path):
    run = spawn(sys.executable, "-c", FIRST_IMPORTS, *PUBLIC, cwd=tmp_path)
    assert run.returncode == 0, run.stderr


def test_a_submodule_is_at_hand_after_importing_the_package(tmp_path):
    code = "import fairseq_ext; print(fairseq_ext.analysis.lca.view.__name__)"
    assert spawn(sys.executable, "-c", code, cwd=tmp_path).stdout == "view\n"


def test_load_leaves_the_process_alone(learned, monkeypatch):
    tunings = []
    monkeypatch.setattr("ctypes.CDLL", lambda *name: tunings.append(name))
    before = torch.get_rng_state()
    assert fairseq_ext.load(learned.best).translate("red cat runs", target="es", beam=1)
    assert tunings == []
    assert torch.equal(torch.get_rng_state(), before)


def test_load_leaves_the_callers_logging_alone(learned, tmp_path):
    code = "import fairseq_ext, logging, sys; fairseq_ext.load(sys.argv[1])\n"
    code += "print(logging.root.handlers, logging.root.level)"
    assert spawn(sys.executable, "-c", code, learned.best, cwd=tmp_path).stdout == "[] 30\n"


def test_no_two_classes_share_a_name():
    nodes = (node for path in SOURCES for node in ast.walk(ast.parse(path.read_text())))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
