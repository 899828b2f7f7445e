"""How the stand-in reaches a child, and why it sometimes cannot."""

import errno
import json
import mmap
import os
import re
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from envcheck.core.agent import Request
from envcheck.core.plan import Launch, Plan
from envcheck.core.stand_in import session
from envcheck.core.stand_in.session import StandInUnavailable, is_stand_in_path, open_stand_in
from envcheck.targets.transport import collector
from tests.support.health import bundle
from tests.support.stand_in import COUNT_GPUS, H100, ask, run_with_gpu

NAMES = ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so")


def explain_refusal(gpu=H100):
    with pytest.raises(StandInUnavailable) as refusal, open_stand_in(gpu, {}):
        pass
    return str(refusal.value)


def fail_with(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("name", NAMES)
def test_each_name_opens_it(name):
    assert ask(f"answer(hasattr(CDLL({name!r}), 'envcheck_stand_in'))") == [True]


def test_a_grandchild_that_inherits_no_descriptor_sees_the_gpu():
    start = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {COUNT_GPUS!r}])"

    assert run_with_gpu(sys.executable, "-c", start) == "1"


def test_the_jobs_variables_and_preloads_are_kept():
    job_env = {"LD_PRELOAD": "/lib/a.so /lib/b.so", "HOME": "/home/job"}

    with open_stand_in(H100, job_env) as env:
        assert env["HOME"] == "/home/job"
        assert env["LD_PRELOAD"].endswith(":/lib/a.so /lib/b.so")

    assert job_env == {"LD_PRELOAD": "/lib/a.so /lib/b.so", "HOME": "/home/job"}


def test_threads_pretend_different_gpus_at_once():
    def read_minor(minor):
        code = "a, b = c_int(), c_int(); cuda.cuDeviceComputeCapability(byref(a), byref(b), 0)\n"
        return ask(code + "answer(b.value)", gpu=H100._replace(arch=f"sm_8{minor}"))[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read_minor, range(8))) == list(range(8))


def test_an_error_of_the_caller_passes_through_and_no_descriptor_stays():
    descriptors = os.listdir("/proc/self/fd")

    with pytest.raises(FileNotFoundError), open_stand_in(H100, {}):
        raise FileNotFoundError

    assert os.listdir("/proc/self/fd") == descriptors


def test_its_paths_are_recognised_in_maps_and_in_the_loaders_log(tmp_path):
    code = "answer(open('/proc/self/maps').read())"
    (maps,) = ask(code, LD_DEBUG="files", LD_DEBUG_OUTPUT=str(tmp_path / "log"))
    (log,) = tmp_path.iterdir()

    mapped = set(re.findall(r" (/.*)", maps))
    logged = set(re.findall(r"file=(\S+)", log.read_text()))

    for paths in (mapped, logged):
        assert len(list(filter(is_stand_in_path, paths))) == len(NAMES) < len(paths)
    assert not is_stand_in_path("/usr/lib/libcuda.so.1")
    assert not is_stand_in_path("/memfd:jit (deleted)")


def test_it_works_without_os_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)

    assert run_with_gpu(sys.executable, "-c", COUNT_GPUS) == "1"


def test_another_cpu_is_named(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["Linux", "", "", "", "ppc64le"]))

    assert explain_refusal() == "it is built for x86_64 and aarch64, and this CPU is ppc64le"


def test_a_refused_system_call_is_named(monkeypatch):
    monkeypatch.setattr(os, "memfd_create", fail_with(errno.EPERM), raising=False)

    assert explain_refusal() == "memfd_create is refused here (Operation not permitted)"


def test_a_policy_against_code_in_memory_is_named(monkeypatch):
    monkeypatch.setattr(mmap, "mmap", fail_with(errno.EACCES))

    assert explain_refusal() == "code in memory may not be loaded here (Permission denied)"


def test_a_python_with_no_way_to_make_the_system_call_is_named(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setitem(sys.modules, "ctypes", None)

    assert explain_refusal() == "this Python has neither os.memfd_create nor ctypes"


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setattr(session, "_LIBRARIES", [("lost", "liblost.so.1")])

    assert re.fullmatch(r"its file lost-\w+\.bin is missing from this envcheck", explain_refusal())


@pytest.mark.parametrize(
    ("field", "value"), [("arch", "gfx942"), ("arch", ""), ("cuda", "none"), ("cuda", "")]
)
def test_an_invalid_gpu_is_named(field, value):
    assert explain_refusal(H100._replace(**{field: value})).startswith(f"{value!r} is not")


@pytest.mark.parametrize(("tier", "count"), [("static", 0), ("exec", 4), ("gpu", 4)])
def test_the_libraries_travel_only_where_programs_run(tier, count):
    request = Request(Launch("node", {}), Plan(tier=tier))

    message = json.loads(collector._build_payload(request, "mark").splitlines()[-1])

    assert len([name for name in message["files"] if name.endswith(".bin")]) == count


def test_a_bundle_has_none_of_it(tmp_path):
    with zipfile.ZipFile(bundle(tmp_path)) as archive:
        assert [name for name in archive.namelist() if "stand_in" in name] == []
