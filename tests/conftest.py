import functools
import http.server
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from types import SimpleNamespace

# The models are tiny, and the tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests import toy
from tests.commands import GATED, ROOT, ok, train
from tests.startup import forking
from tests.startup.hasten import hasten

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TESTS_EXAMPLES", 40)),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

hasten()
os.environ["PYTHONPATH"] = str(ROOT / "tests/startup")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

SLOW = (
    "subprocess.Popen.__init__",
    "os.fork",
    "fairseq_cli.train.cli_main",
    # It forks from another thread, where a skip would leave the test waiting for ever.
    "fairseq.data.iterators.BufferedIterator.__next__",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip what starts a process or trains")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that neither worker ends alone."""
    longest = ("test_recipes", "test_repairs", "test_variants", "test_workers")
    items.sort(key=lambda item: item.path.stem not in longest)


@pytest.fixture(scope="session", autouse=True)
def only_quick_tests(request):
    """Under ``--quick``, a test is skipped at the moment that it turns out to be slow."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--quick"):
            for slow in SLOW:
                patch.setattr(slow, lambda *_, **__: pytest.skip("not a quick test"))
        yield


@pytest.fixture(scope="session")
def fork_server():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        command = sys.executable, forking.__file__, str(listener.fileno())
        # Python remembers whether its streams can seek, and those of a command may not.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, pass_fds=[listener.fileno()], **pipes) as server:
            listener.close()  # so that a dead server refuses its clients
            yield address
            server.kill()
            assert server.wait() == -signal.SIGKILL, server.stderr.read().decode()


@pytest.fixture
def quick_starts(fork_server, monkeypatch):
    """For tests that start many commands."""
    monkeypatch.setenv(forking.ADDRESS, fork_server)


@pytest.fixture
def site(tmp_path):
    """Serves its ``folder`` at its ``url``, on loopback."""
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    return toy.write_corpus(tmp_path_factory.mktemp("raw"))


@pytest.fixture(scope="session")
def data(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "bin"
    ok("prepare", raw, "--lang-pairs en-es,en-de --vocab-size 200 --out", folder)
    return folder


@pytest.fixture(scope="session")
def learned(data, tmp_path_factory, worker_id):
    """A gated model that has learned both pairs. The first worker to ask trains it for all."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "learned"
    record = folder.with_suffix(".pickle")
    with FileLock(folder.with_suffix(".lock")):
        if not record.exists():
            record.write_bytes(pickle.dumps(_learn(data, folder)))
        return pickle.loads(record.read_bytes())


def _learn(data, folder):
    return train(
        data,
        folder,
        GATED,
        "--target-layers 2 --share-all-embeddings --dropout 0 --max-update 400 --lr 0.01",
        "--lr-scheduler polynomial_decay --total-num-update 400 --warmup-updates 40",
        "--adam-betas 0.9,0.98 --clip-norm 1 --log-interval 20",
        "--soft-update 40 --anneal-updates 80 --commit-update 240 --gate-lr-scale 20",
        "--sparsity-weight 0.01 --depth-weight 0.1 --entropy-weight 0.1",
        "--validate-interval 3 --save-interval 3",
        """--eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 10}'""",
        "--best-checkpoint-metric bleu --maximize-best-checkpoint-metric",
        "--tensorboard-logdir",
        folder / "tensorboard",
    )


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Gives the Hugging Face folder of a family's tiny model, and the folder of its conversion."""
    from tests import pretrained

    @functools.cache
    def of(family, noise=pretrained.LOUD):
        folder = tmp_path_factory.mktemp(family)
        original = pretrained.build(family, folder / "original", noise)
        ok("convert", original, "--out", folder / "converted")
        return original, folder / "converted"

    return of


@pytest.fixture(scope="session")
def data_for(models, tmp_path_factory):
    """Gives a small data-bin in the subwords and the language codes of a family's model."""
    from tests.pretrained import CODES

    @functools.cache
    def of(family, *flags):
        folder = tmp_path_factory.mktemp(f"{family}-data")
        raw = toy.write_corpus(folder / "raw", (("test", 6), ("valid", 8), ("train", 60)))
        languages = "--langs en"
        if family in CODES:
            source, *targets = CODES[family]
            languages = "--lang-pairs " + ",".join(f"{source}-{target}" for target in targets)
        ok(
            "prepare",
            raw,
            languages,
            *flags,
            "--subword-model",
            models(family)[1],
            "--out",
            folder / "bin",
        )
        return folder / "bin"

    return of
