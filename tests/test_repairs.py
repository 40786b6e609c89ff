"""Each repair, in new processes: its case passes with it, and fails where it is switched off."""

import copy
import json
import sys
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec

import numpy
import pytest
import torch
from omegaconf import OmegaConf, ReadonlyConfigError, ValidationError

from fairseq_ext_repairs import REPAIRS, SWITCH
from tests.commands import GATED, OPTIMISER, SIZES, fairseq, hypotheses, spawn, words

OLD_HYDRA = version("hydra-core").startswith("1.0.")
STOCK = f"--arch transformer -s en -t es {SIZES} {OPTIMISER} --max-update 2"

PRELUDE = f"""
import sys
from argparse import Namespace
from pathlib import Path
data = sys.argv[1]

def train(flags):
    from fairseq_cli import train
    sys.argv = ["fairseq-train", data, *"{STOCK} --no-save".split(), *flags.split()]
    train.cli_main()
"""

# repair: (whether this environment needs it, code, what the failure says)
CASES = {
    "hashable_defaults": (sys.version_info >= (3, 11), "import fairseq", "mutable default"),
    "typing_io": (sys.version_info >= (3, 13) and OLD_HYDRA, "import hydra", "typing.io"),
    "find_module": (sys.version_info >= (3, 12) and OLD_HYDRA, "train('')", "find_module"),
    "jit_script": (
        True,
        "import torch; vars(torch.jit).pop('script', None); import fairseq",
        "script",
    ),
    "numpy_int": (
        True,
        "from fairseq.data.data_utils import compute_mask_indices as mask\n"
        "mask((1, 50), None, 0.3, 3, no_overlap=True)",
        "has no attribute 'int'",
    ),
    "numpy_compat": (
        not hasattr(numpy, "compat"),
        "from fairseq.data import TokenBlockDataset\n"
        "TokenBlockDataset([[4, 2]], [2], 8, pad=1, eos=2, break_mode='eos')",
        "has no attribute 'compat'",
    ),
    "numpy_seed_lock": (
        True,
        "import numpy, threading, time; from fairseq.data import data_utils\n"
        "def intrude():\n"
        "    with data_utils.numpy_seed(2): time.sleep(0.6)\n"
        "with data_utils.numpy_seed(1):\n"
        "    threading.Thread(target=intrude).start(); time.sleep(0.3)\n"
        "    assert numpy.random.rand() == numpy.random.RandomState(1).rand(), 'reseeded'",
        "reseeded",
    ),
    "encoder_fast_path": (
        True,
        "import torch; from fairseq.models.transformer import TransformerConfig\n"
        "from fairseq.modules.transformer_layer import TransformerEncoderLayerBase as Layer\n"
        "layer = Layer(TransformerConfig()).eval(); layer.load_state_dict(layer.state_dict())\n"
        "with torch.no_grad(): layer(torch.ones(2, 2, 512), torch.eye(2).bool())",
        "Mask Type",
    ),
    "safe_globals": (
        True,
        "import fairseq, numpy, torch\n"
        "torch.save([Namespace(), numpy.arange(3), numpy.float64(1)], 'x'); torch.load('x')",
        "Weights only load failed",
    ),
    "atomic_copy": (
        True,
        "import shutil; from fairseq.file_io import PathManager\n"
        "def killed(source, target): Path(target).write_text('ne'); raise KeyboardInterrupt\n"
        "Path('last').write_text('old'); shutil.copyfile = killed\n"
        "try: PathManager.copy('new', 'last', overwrite=True)\n"
        "except KeyboardInterrupt: assert Path('last').read_text() == 'old', 'truncated'",
        "truncated",
    ),
    "bf16_without_tpu": (True, "train('--bf16')", "xla"),
    "fp16_masters_on_cpu": (True, "train('--cpu --fp16 --fp16-init-scale 1')", "CUDA"),
    "fp16_overflow_on_cpu": (True, "train('--cpu --fp16 --fp16-init-scale 65536')", "CUDA"),
    "clipping_on_cpu": (
        not torch.cuda.is_available(),
        "import torch; from fairseq import utils; from unittest.mock import patch\n"
        "layer = torch.nn.Linear(2, 2); layer(torch.ones(2)).sum().backward()\n"
        "with patch('torch.cuda.is_available', lambda: True):\n"
        "    assert abs(utils.clip_grad_norm_(layer.parameters(), 1) - 6**0.5) < 1e-6",
        "CUDA",
    ),
    "one_worker_on_cpu": (
        True,
        "from unittest.mock import patch\n"
        "with patch('torch.cuda.device_count', lambda: 2):\n"
        "    with patch('torch.multiprocessing.spawn', lambda **_: sys.exit('spawned')):\n"
        "        train('--cpu')",
        "spawned",
    ),
    "local_rank": (
        True,
        "from fairseq import options\n"
        "assert options.get_training_parser().parse_args(['--local-rank=3']).device_id == 3",
        "unrecognized arguments",
    ),
    "replace_unk_alone": (
        True,
        "from fairseq import options, utils\n"
        "flags = options.get_generation_parser().parse_known_args(['--replace-unk'])[0]\n"
        "assert utils.load_align_dict(flags.replace_unk) == {}",
        "'@@ '",
    ),
    "user_dir_by_import": (
        True,
        "from fairseq import tasks, utils\n"
        "utils.import_user_module(Namespace(user_dir='fairseq_ext'))\n"
        "assert 'ext_translation' in tasks.TASK_REGISTRY",
        "FileNotFoundError",
    ),
}
# In test_workers.py, test_configs.py, test_hot_path.py and below.
TESTED_APART = {
    "amp_unscaling_once",
    "load_on_every_rank",
    "ddp_on_cpu",
    "hydra_errors",
    "hydra_flag_models",
    "fresh_run_state",
    "quick_config_copies",
    "tensorboardx_advice",
}


def test_every_repair_has_a_case():
    assert {repair for *_, repair in REPAIRS} == set(CASES) | TESTED_APART


def python(code, data, folder, off=""):
    return spawn(sys.executable, "-c", PRELUDE + code, data, cwd=folder, env={SWITCH: off})


def test_all_cases_pass_with_the_repairs(data, tmp_path):
    first = CASES["jit_script"][1]
    others = (code for _, code, _ in CASES.values() if "shutil" not in code)
    run = python("\n".join([first, *others, CASES["atomic_copy"][1]]), data, tmp_path)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("repair", CASES)
def test_a_case_fails_without_its_repair(repair, data, tmp_path):
    needed, code, symptom = CASES[repair]
    if not needed or (repair.startswith("fp16") and torch.cuda.is_available()):
        pytest.skip("this environment does not have the fault")
    run = python(code, data, tmp_path, off=repair)
    assert run.returncode != 0
    assert symptom in run.stderr


# Prints a run's whole configuration, and how many sections were copied to build it.
CONFIGURE = f"""
import json
from unittest.mock import patch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import DictConfig, OmegaConf

sys.argv = ["fairseq-train", data, *"{GATED} {OPTIMISER} --tensorboard-logdir board".split()]
flags = options.parse_args_and_arch(options.get_training_parser())
with patch.object(DictConfig, "__deepcopy__", autospec=True, side_effect=DictConfig.__deepcopy__):
    cfg, copies = convert_namespace_to_omegaconf(flags), DictConfig.__deepcopy__.call_count
print(json.dumps([repr(OmegaConf.to_container(cfg, resolve=True)), copies]))
"""


def test_the_start_is_quicker_and_quieter_and_configures_the_same_run(tmp_path):
    repaired, stock = (
        python(CONFIGURE, "data", tmp_path, off)
        for off in ("", "quick_config_copies,tensorboardx_advice")
    )
    assert repaired.returncode == stock.returncode == 0, repaired.stderr + stock.stderr
    (ours, few), (theirs, many) = (json.loads(run.stdout) for run in (repaired, stock))
    assert ours == theirs
    assert "'max_tokens_valid': 300" in ours
    assert few < many or not OLD_HYDRA
    assert "tensorboardX" not in repaired.stderr
    assert "tensorboardX" in stock.stderr or find_spec("tensorboardX")


@dataclass
class Rates:
    base: float = 1.0
    derived: float = "${rates.base}"


def test_a_copied_configuration_is_independent_and_keeps_its_types_and_interpolations():
    original = OmegaConf.create({"rates": Rates(), "all": ["${rates.base}", 5]})
    twin = copy.deepcopy(original)
    twin.rates.base, twin.all[1] = "2", 6
    assert (twin.rates.derived, list(twin.all)) == (2.0, [2.0, 6])
    assert (original.rates.derived, list(original.all)) == (1.0, [1.0, 5])
    with pytest.raises(ValidationError):
        twin.rates.base = "fast"
    OmegaConf.set_readonly(twin.rates._get_node("base"), True)
    with pytest.raises(ReadonlyConfigError):
        twin.rates.base = 3
    original.rates.base = 3
    merged = OmegaConf.merge({"rates": {"base": 4}}, {"all": original.all})
    assert (merged.all[0], original.all[0], twin.all[0]) == (4, 3, 2)


def test_python_starts_without_importing_anything_heavy_and_the_switch_disarms_all():
    code = (
        "print(len(sys.modules['fairseq_ext_repairs.hooks']._watchers) > 0, 'torch' in sys.modules)"
    )
    for off, expected in (("", "True False\n"), ("1", "False False\n")):
        bare = {SWITCH: off, "PYTHONPATH": ""}
        assert spawn(sys.executable, "-c", f"import sys; {code}", env=bare).stdout == expected


@pytest.mark.parametrize(
    "imports",
    [
        "import fairseq_ext; assert 'fairseq' not in sys.modules; import fairseq",
        "import fairseq, fairseq_ext",
        "import fairseq_ext.nn.layer, fairseq",
    ],
)
def test_the_plugin_registers_whichever_is_imported_first(imports, tmp_path):
    code = (
        f"{imports}\nassert 'ext_translation' in fairseq.tasks.TASK_REGISTRY\n"
        "Path('fairseq_ext').symlink_to(sys.modules['fairseq_ext'].__path__[0])\n"
        "fairseq.utils.import_user_module(Namespace(user_dir=Path('fairseq_ext').absolute()))"
    )
    run = python(code, "", tmp_path)
    assert run.returncode == 0, run.stderr


def test_stock_commands_work_on_our_data_bin(data, tmp_path):
    bleu = """--eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 5}'"""
    fairseq("train", data, STOCK, bleu, "--save-dir", tmp_path)
    assert (
        "@ 2 updates"
        in fairseq("train", data, STOCK, bleu, "--save-dir", tmp_path, "--max-update 3").log
    )
    path = "-s en -t es --max-tokens 300 --path", tmp_path / "checkpoint_last.pt"
    assert len(hypotheses(fairseq("generate", data, "--max-len-b 5", *path))) == 30
    validated = fairseq("validate", data, "--task translation", *path)
    assert "bleu" in validated.out + validated.log


def hydra_train(data, folder, task, arch, *overrides, off=""):
    sizes = words(SIZES)
    model = "".join(
        f"  {k[2:].replace('-', '_')}: {v}\n" for k, v in zip(sizes[::2], sizes[1::2], strict=True)
    )
    (folder / "run.yaml").write_text(
        "# @package _group_\n"
        f"task: {{_name: {task}, data: {data}, source_lang: en, target_lang: es}}\n"
        f"checkpoint: {{save_dir: {folder / 'hydra'}}}\n"
        "dataset: {max_tokens: 300, num_workers: 0}\n"
        "optimization: {max_update: 2, lr: [0.005]}\n"
        "optimizer: {_name: adam}\nlr_scheduler: {_name: fixed}\n"
        "criterion: {_name: label_smoothed_cross_entropy}\n"
        f"model:\n  _name: {arch}\n{model}"
    )
    command = "fairseq-hydra-train", "--config-dir", folder, "--config-name", "run", *overrides
    return spawn(*command, cwd=folder, env={SWITCH: off})


@pytest.mark.skipif(not OLD_HYDRA, reason="faults of hydra 1.0")
def test_hydra_trains_the_stock_model_and_shows_its_errors(data, tmp_path):
    stock = data, tmp_path, "translation", "transformer"
    assert "etype" in hydra_train(*stock, off="hydra_flag_models,hydra_errors").stderr
    shown = hydra_train(*stock, off="hydra_flag_models").stderr
    assert "NoneType" in shown
    assert "etype" not in shown
    assert hydra_train(*stock).returncode == 0


def test_a_users_mistake_in_a_fairseq_command_has_no_traceback(data, tmp_path):
    run = spawn("fairseq-train", *words(data, GATED, OPTIMISER, "--lang-pairs en-fr"), cwd=tmp_path)
    assert run.returncode == 1
    assert run.stderr.endswith("has no en-fr; its pairs are en-es, en-de\n")
    assert "Traceback" not in run.stderr
