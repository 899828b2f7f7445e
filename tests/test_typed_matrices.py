"""Matrices and hosts as people type and save them give the command the same result as clean ones."""

import json
import re

import pytest

from envcheck.cli import main
from envcheck.matrix import Matrix, load
from envcheck.matrix.hosts import with_hosts
from envcheck.matrix.keys import KEYS
from tests.lab.fleet import STORED

EVERY_KEY = STORED.with_name("every-key.toml")
CLEAN = EVERY_KEY.read_text("utf-8")
TYPED = {
    "nccl = ": "NCCL = ",
    '">=2.21"': '">= 2.21"',
    '"12.4"': '"v12.4"',
    '"12"': '"12.x"',
    '"cuda"': '"CUDA"',
    '"infiniband"': '"InfiniBand"',
    '["nccl"]': '["NCCL"]',
    '["mlx5"]': '["MLX5"]',
    "gpus = 8": 'GPUs = "8"',
    "[mpi]\ngpu_aware": "[MPI]\nGPU-aware",
    "ssh_port = 12345": 'ssh-port = " 12345"',
    "forbid_modules": "forbid-modules",
    '"n1.example"': '"n1.example "',
    '"gnu"': '"PrgEnv-GNU"',
    "module.gcc": "Modules.gcc",
    "flash-attn": "Flash_Attn",
    '"550.54.15"': '"v550.54.15"',
    '"cdi"': '"CDI"',
    '"sm_130"': '"SM_13.0"',
    '"data-center"': '"Data Centre"',
    'cuda."14.0"': 'CUDA."v14.0"',
    '"gpu"': '"GPU"',
    "timeout = 60": 'timeout = "60"',
    '"10%"': '"10 %"',
    '"package-version"': '"Package_Version"',
    "until = 2027-03-01": 'until = "2027-03-01"',
}


@pytest.fixture
def findings(tmp_path):
    def run(*options):
        status = main(["validate", str(STORED), *map(str, options), "--json", str(tmp_path / "report.json")])
        assert status in (0, 1)
        found = json.loads((tmp_path / "report.json").read_text())["findings"]
        return status, [(each["rule"], each["subject"], each["outcome"], each["message"]) for each in found]

    return run


def test_the_sample_has_every_key():
    matrix = load(str(EVERY_KEY))
    assert [key for key in KEYS if getattr(matrix, key) == getattr(Matrix(), key)] == []


@pytest.mark.parametrize("clean", TYPED)
def test_each_spelling_is_the_same_matrix(tmp_path, clean):
    assert clean in CLEAN
    loaded = []
    for text in (CLEAN, CLEAN.replace(clean, TYPED[clean])):
        (tmp_path / "gpu.toml").write_text(text, "utf-8")
        loaded.append(load(str(tmp_path / "gpu.toml")))
    assert loaded[0] == loaded[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_all_at_once_saved_on_windows(findings, tmp_path, encoding):
    path = tmp_path / "Mes données" / "équipe GPU.toml"
    path.parent.mkdir()
    path.write_text(CLEAN, "utf-8")
    clean = findings("--matrix", path)
    typed = re.sub("|".join(map(re.escape, TYPED)), lambda found: TYPED[found[0]], CLEAN)
    path.write_text(typed.replace('"H100"', '"NVIDIA H100 80GB HBM3"'), encoding, newline="\r\n")
    assert findings("--matrix", path) == clean


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("a100", "gpu=A100"),
        (" GPU = NVIDIA H100 80GB HBM3 , Driver = v550.54.15, runtime=CDI,", "gpu=H100,driver=550.54.15,runtime=cdi"),
        ("NVIDIA A100-SXM4-80GB, 535.104.05", "gpu=A100,driver=535.104.05"),  # as nvidia-smi prints them
        ("gpu=A100 driver=470.82.01", "gpu=A100,driver=470.82.01"),
        ("gpu=A100;driver=470.82.01", "gpu=A100,driver=470.82.01"),
        ("gpu='Tesla V100-SXM2-32GB',driver=\"R470\"", "gpu=V100,driver=470"),
        ("gpu=AMD Instinct MI300X", "gpu=MI300X"),
        ("AMD Instinct MI250X/MI250", "gpu=MI250"),
        ("gpu=8.6", "gpu=sm_86"),
    ],
)
def test_hosts(findings, typed, clean):
    def verdicts(spec):
        host = with_hosts(Matrix(), [spec]).hosts[spec.strip()]
        return host.gpu, host.driver, host.runtime, [found[:3] for found in findings("--host", spec)[1]]

    assert verdicts(typed) == verdicts(clean)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("gpu=A100 H100", "names two GPUs"),
        ("gpu=A100/H100", "names two GPUs"),
        ("A100 535.104.05", "holds more than a GPU"),
        ("gpu=RTX 6000", "Quadro RTX 6000"),
        ("gpu=A100,driver=>=535", "expected one version"),
        ("A100,H100", "each at most once"),
    ],
)
def test_a_host_that_is_ambiguous_is_refused(capsys, spec, words):
    assert main(["validate", str(STORED), "--host", spec]) == 2
    assert words in " ".join(capsys.readouterr().err.split())
