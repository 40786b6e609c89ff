"""``python -m tests.mutations [METHOD or TEST ...]`` tries the faults of `table.py` one by one.

Each goes into a scratch copy of the package. The exit status is 1 unless every one is caught.
"""

import importlib
import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest

from tests.mutations.table import MUTATIONS

ROOT = Path(__file__).parents[2]
PACKAGE = "fairseq_ext"


class FirstFailure:
    """A pytest plugin that keeps the first line of the first failure."""

    message = ""

    def pytest_runtest_logreport(self, report):
        if report.failed and not self.message:
            self.message = report.longrepr.reprcrash.message.splitlines()[0]


def _pytest_in(folder, tests):
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    assert Path(importlib.import_module(PACKAGE).__file__).is_relative_to(folder)
    with (folder / "pytest.log").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    failure = FirstFailure()
    paths = [str(ROOT / "tests" / test) for test in tests]
    status = pytest.main(["-x", "--tb=line", "-p", "no:cacheprovider", *paths], [failure])
    return status, failure.message


def run(tests, right="", wrong=""):
    """Run `tests` with `right` replaced by `wrong`; return pytest's status and first complaint."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        shutil.copytree(ROOT / PACKAGE, folder / PACKAGE, ignore=lambda *_: ["__pycache__"])
        if right:
            sources = {path: path.read_text(encoding="utf-8") for path in folder.rglob("*.py")}
            if (count := sum(source.count(right) for source in sources.values())) != 1:
                return None, f"the package has this code {count} times, not once"
            path = next(path for path, source in sources.items() if right in source)
            path.write_text(sources[path].replace(right, wrong), encoding="utf-8")
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
            return fork.submit(_pytest_in, folder, tests).result()


def main(wanted):
    chosen = [
        (method, test, right, wrong)
        for method, tests in MUTATIONS.items()
        for test, faults in tests.items()
        for right, wrong in faults
        if not wanted or any(word == method or word in test.split("::") for word in wanted)
    ]
    if not chosen:
        sys.exit(f"name a test of the table, or one of {', '.join(MUTATIONS)}")
    for library in ("fairseq.trainer", "torch._dynamo"):  # once, for all the forks
        importlib.import_module(library)
    status, complaint = run(sorted({test for _, test, _, _ in chosen}))
    if status != pytest.ExitCode.OK:
        sys.exit(f"the tests do not pass even without a fault: {complaint or status.name}")
    caught = 0
    for method, test, right, wrong in chosen:
        status, complaint = run([test], right, wrong)
        verdicts = {pytest.ExitCode.TESTS_FAILED: "caught", pytest.ExitCode.OK: "MISSED"}
        caught += status == pytest.ExitCode.TESTS_FAILED
        print(f"{verdicts.get(status, 'STALE'):6} {method}: {right!r} -> {wrong!r}")
        print(f"       {test}  {complaint[:100]}", flush=True)
    print(f"{caught} of {len(chosen)} caught")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main(sys.argv[1:])
