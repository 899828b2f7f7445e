"""The three Horovod matrices: a root that passes each, and a twin for each defect."""

import functools

import pytest

from envcheck.core.plan import DOCKER_PATH
from tests.support import mpi, stacks
from tests.support.device import fatbin
from tests.support.files import Files
from tests.support.horovod import EXTENSION, LINKED, MPI, horovod
from tests.support.images import run
from tests.support.roots import SITES

FLAVOURS = ("cpu", "cuda-mpi", "cuda-nccl")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def folder(flavour):
        files = Files(tmp_path_factory.mktemp(flavour), SITES["bookworm"])
        stacks.torch(files, None if flavour == "cpu" else "12.4", device=fatbin("sm_80", "sm_90"))
        mpi.openmpi(files, "/opt/openmpi", "4.1.4", cuda=flavour == "cuda-mpi")
        horovod(files, LINKED[flavour])
        files.write("/usr/local/bin/horovodrun", "#!/usr/bin/python3\n")
        return files.folder

    return folder


@pytest.fixture
def install(root, built):
    """Puts a flavour into the root, and returns a function that judges it by its matrix."""

    def install(flavour):
        run("cp", "-a", "--remove-destination", f"{built(flavour)}/.", root.folder)
        root.env["PATH"] = f"/opt/openmpi/bin:{DOCKER_PATH}"
        return lambda more="", **options: root.judge(
            f'extends = "horovod-{flavour}"\n{more}', **options
        )

    return install


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_each_flavour_passes(install, flavour):
    hosts = [] if flavour == "cpu" else ["gpu=H100,driver=550.54.15"]
    verdict = install(flavour)(hosts=hosts)
    verdict.is_clean()
    verdict.has("pass", "python-import", "horovod.torch")


def test_built_without_nccl(root, install):
    judge = install("cuda-nccl")
    horovod(root, LINKED["cuda-mpi"])
    judge().only(
        "fail", "gpu-support", "horovod.torch", "without NCCL", "HOROVOD_GPU_OPERATIONS=NCCL"
    )


def test_built_without_cuda(root, install):
    judge = install("cuda-mpi")
    horovod(root, MPI)
    judge().only("fail", "gpu-support", "horovod.torch", "CUDA")


def test_built_without_mpi(root, install):
    judge = install("cpu")
    horovod(root, {})
    (found,) = judge().complaints
    assert (found.outcome.value, found.subject) == ("fail", "horovod.torch")
    assert "without MPI" in found.message


def test_an_mpi_that_is_not_cuda_aware(root, install):
    install("cuda-nccl")
    root.judge('extends = "horovod-cuda-mpi"').only(
        "fail", "mpi-gpu-aware", "cuda", "built without CUDA"
    )


def test_built_without_the_framework(root, install):
    judge = install("cpu")
    root.at(EXTENSION).unlink()
    root.package("horovod", "0.28.1")
    judge().only("fail", "library-missing", "mpi_lib*.so", "horovod.torch", "never built")


def test_built_for_only_one_of_two_frameworks(root, install):
    judge = install("cpu")
    root.extension("tensorflow/python/_pywrap_tensorflow_internal.so")
    root.package("tensorflow", "2.15.0")
    judge().only("fail", "library-missing", "mpi_lib*.so", "horovod.tensorflow", "never built")


def test_built_for_another_release_of_the_framework(root, install):
    judge = install("cpu")
    horovod(root, MPI, "2.3.0")
    judge().only("warn", "build-stamp", "horovod for torch", "2.3.0", "2.6.0")
    horovod(root, MPI, "2.3.0", "_ZN2at4goneEv")
    judge().only("fail", "torch-extension", "horovod", "built for torch 2.3.0", "at::gone")


def test_no_framework(root, install):
    judge = install("cpu")
    root.at("torch").rename(root.at("/opt/torch"))
    root.at("torch-2.6.0.dist-info").rename(root.at("/opt/torch-2.6.0"))
    assert [(found.outcome.value, found.rule) for found in judge().complaints] == [
        ("fail", "version-matrix")
    ]


def test_ssh_must_load_and_can_be_required(root, install):
    judge, across = install("cpu"), 'commands = ["ssh", "sshd"]'
    root.program("/usr/bin/ssh", needs={"libcrypto.so.3": ["EVP_MAC_fetch"]})
    judge(across).only("fail", "command", "sshd")
    root.program("/usr/sbin/sshd")
    judge(across).is_clean()
    root.library("/opt/conda/lib/libcrypto.so.3")
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    judge(across).only("fail", "library-shadowed", "libcrypto.so.3", "ssh", "/opt/conda/lib")
