"""Installations, their versions and evidence, and the Python that they belong to."""

import json

import pytest

from tests.support import stacks
from tests.support.roots import Root


def copies(verdict, name):
    return {copy.path: copy for copy in verdict.facts.components[name].installations}


def only(verdict, name):
    (copy,) = copies(verdict, name).values()
    return copy


@pytest.mark.parametrize(
    ("base", "os", "glibc", "python"),
    [("bookworm", "12", "2.36", "3.11."), ("trixie", "13", "2.41", "3.13.")],
)
def test_the_system(tmp_path, base, os, glibc, python):
    root = Root(tmp_path, base)
    static, real = root.judge(), root.judge(tier="exec")
    assert (only(static, "os").version, only(static, "debian").version) == (os, os)
    assert not copies(static, "ubuntu")
    assert only(static, "glibc").version == glibc
    assert only(static, "libstdc++").version.startswith("3.4.3")
    assert only(static, "python").version == only(real, "python").version
    assert only(static, "python").version.startswith(python)
    assert static.facts.python.sys_path == real.facts.python.sys_path


def test_every_installation_and_the_one_that_loads(root):
    stacks.torch(root)
    root.library("/usr/lib/libnccl.so.2.18.1")
    root.link("/usr/lib/libnccl.so.2", "libnccl.so.2.18.1")
    stacks.nccl(root, "/srv/build/libnccl.so.2", "2.9.9")
    root.library("/usr/local/cuda/lib64/stubs/libnccl.so")
    root.library("/opt/conda/pkgs/nccl/lib/libnccl.so.2")
    root.write("/opt/conda/conda-meta/history")
    found = {
        path: (c.version, c.evidence[0], c.loaded_by, c.default)
        for path, c in copies(root.judge(), "nccl").items()
    }
    assert found == {
        root.inside(stacks.NCCL_WHEEL): ("2.21.5", "embedded string", ("import torch",), False),
        "/usr/lib/libnccl.so.2.18.1": ("2.18.1", "file name", (), True),
        "/srv/build/libnccl.so.2": ("2.9.9", "embedded string", (), False),
    }
    root.judge('[require]\nnccl = "2.21"').is_clean()
    root.judge('[require]\nnccl = "2.18"').only("fail", "component-version", "nccl", "2.21.5")


def test_versions_from_headers_and_package_databases(root):
    root.library("/opt/a/lib/libcudart.so.11.0", soname="libcudart.so.11.0")
    root.write("/opt/a/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n")
    root.library("/opt/b/lib/libcudart.so.12")
    root.write(
        "/opt/b/conda-meta/cuda-cudart-12.6.77-h0.json",
        json.dumps({"files": ["lib/libcudart.so.12"]}),
    )
    root.library("/usr/lib/libcudart.so.13")
    status = root.at("/var/lib/dpkg/status").read_text()
    root.write(
        "/var/lib/dpkg/status",
        status + "Package: cuda-cudart-13-0\nStatus: install ok installed\nVersion: 13.0.48-1\n",
    )
    root.write("/var/lib/dpkg/info/cuda-cudart-13-0.list", "/usr/lib/libcudart.so.13\n")
    assert {(c.version, c.evidence[0]) for c in copies(root.judge(), "cuda").values()} == {
        ("11.8", "header cuda_runtime_api.h"),
        ("12.6.77", "conda package cuda-cudart"),
        ("13.0.48", "Debian package cuda-cudart-13-0"),
    }


def test_a_replaced_file_does_not_keep_its_wheels_version(root):
    stacks.torch(root)
    assert only(root.judge(), "cuda").version == "12.4.127"
    call = "int cudaRuntimeGetVersion(int *v) { *v = 12010; return 0; } char padding[9999] = {1};"
    root.library("nvidia/cuda_runtime/lib/libcudart.so.12", ["cudaMalloc"], source=call)
    assert (
        root.judge('[require]\ncuda = "12.4"').only("unknown", "component-version", "cuda").blocks()
    )
    asked = only(root.judge(tier="exec"), "cuda")
    assert (asked.version, asked.evidence[0]) == ("12.1", "API call cudaRuntimeGetVersion")


def test_a_renamed_copy_is_private(root):
    stacks.torch(root)
    private = "libcudart.faf08d9a.so.13"
    root.library(f"torchvision.libs/{private}")
    root.library("torchvision/_C.so", needs={private: []}, runpath="$ORIGIN/../torchvision.libs")
    root.package("torchvision")
    verdict = root.judge('[require]\ncuda = "12.4"')
    verdict.is_clean()
    assert len(copies(verdict, "cuda")) == 2


def test_a_venv_pth_files_and_editable_installs(root):
    root.package("hidden_from_venv")
    root.write(
        "/opt/venv/pyvenv.cfg",
        "home = /usr/bin\ninclude-system-site-packages = false\nversion = 3.11.2\n",
    )
    root.link("/opt/venv/bin/python", "/usr/bin/python3")
    root.link("/opt/venv/lib64", "lib")
    root.site = "/opt/venv/lib/python3.11/site-packages"
    root.write("extra.pth", "# comment\n/srv/extra\n/srv/gone\n")
    root.write("/srv/extra/by_pth.py")
    root.write("/srv/path/by_variable.py")
    root.write("__editable__.app-1.pth", "import __editable___app_1_finder")
    root.write("__editable___app_1_finder.py", "MAPPING: dict = {'app': '/srv/src/app'}\n")
    root.write("/srv/src/app/__init__.py")
    root.extension("/srv/src/app/_ops.abi3.so", needs={"libfast.so.1": []})
    root.env.update(PATH="/opt/venv/bin:/usr/bin", PYTHONPATH="/srv/path")
    assert root.judge().facts.python.sys_path == root.judge(tier="exec").facts.python.sys_path
    root.judge('imports = ["by_pth", "by_variable"]').is_clean()
    root.judge('imports = ["app"]').only("fail", "library-missing", "libfast.so.1")
    root.judge('imports = ["hidden_from_venv"]').only("fail", "python-import", "hidden_from_venv")


def test_distributions_of_pip_conda_and_debian(tmp_path):
    root = Root(tmp_path, "py37")
    root.env.update(
        PATH="/opt/conda/bin:/usr/bin", PYTHONPATH="/srv/first:/usr/lib/python3/dist-packages"
    )
    root.link("/opt/conda/lib/python3.1", "python3.7")
    root.package("Twice", "1.0")
    root.write("/srv/first/twice-2.0.dist-info/METADATA", "Name: twice\nVersion: 2.0\n")
    root.write("/usr/lib/python3/dist-packages/PyYAML-6.0.egg-info", "Name: PyYAML\nVersion: 6.0\n")
    files = {"files": ["lib/python3.7/site-packages/faiss/__init__.py"]}
    root.write("/opt/conda/conda-meta/faiss-1.7.4-py37h0.json", json.dumps(files))
    found = [
        (d.name, d.version, d.installer, d.active) for d in root.judge().facts.python.distributions
    ]
    assert [row for row in found if row[0] in ("twice", "pyyaml", "faiss")] == [
        ("twice", "2.0", "pip", True),
        ("pyyaml", "6.0", "debian", True),
        ("twice", "1.0", "pip", False),
        ("faiss", "1.7.4", "conda", True),
    ]
    assert [row[2] for row in found if row[0] == "pip"] == ["conda"]


def test_frameworks_of_another_python_are_named(root):
    root.write("/opt/conda/envs/job/lib/python3.9/site-packages/torch/__init__.py")
    root.judge().only("unknown", "not-inspected", "frameworks", "/opt/conda/envs/job", "--python")


def test_a_root_without_python(tmp_path):
    root = Root(tmp_path, "nopython")
    stacks.nccl(root, "/usr/lib/libnccl.so.2", "2.21.5")
    root.judge('[require]\nnccl = "2.21"\npython = false').is_clean()
    root.judge('imports = ["torch"]').only("fail", "python-import", "torch", "no Python")


def test_a_pyenv_shim_is_followed(root):
    root.write("/opt/pyenv/shims/python3", "#!/bin/sh\n")
    root.write("/opt/pyenv/version", "3.11.2\n")
    root.link("/opt/pyenv/versions/3.11.2/bin/python3", "/usr/bin/python3")
    root.env["PATH"] = "/opt/pyenv/shims:/usr/bin"
    assert root.judge().facts.python.path == "/opt/pyenv/versions/3.11.2/bin/python3"
