"""The cache of layers. It saves downloads, and never changes a verdict."""

import contextlib
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from envcheck.core.plan import Plan
from envcheck.errors import UsageError
from envcheck.targets.registry import cache as cache_module
from envcheck.targets.registry.cache import LayerCache
from envcheck.targets.registry.selection import may_hold_secret
from envcheck.targets.schemes import open_target
from tests.support.archives import judge, tar
from tests.support.platforms import error, root
from tests.support.scripted_registry import server as server


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "cache/envcheck/layers"


def publish(server, label, size=0, tag="1"):
    """An image of one layer, which has `size` bytes of text. Returns its name and the layer."""
    text = random.Random(label).randbytes(size // 2).hex()
    layer = tar({"etc/os-release": f"PRETTY_NAME={label}", "app/table.py": text})
    name = server.publish(server.layout.image([layer], "gzip"), tag)
    return name, server.layout.layers[0]


def fetches(server, layer):
    return len(server.asked_for(layer))


def test_a_rebuild_costs_only_its_new_layer(server):
    for build in ("one", "two"):
        name = server.publish(server.layout.image([root("base"), root(build)], "gzip"))
        assert judge(name).facts.system.os == build

    assert [fetches(server, layer) for layer in server.layout.layers] == [1, 1]


def test_gathering_again_fetches_nothing_even_with_no_cache(server, monkeypatch, tmp_path):
    monkeypatch.setenv("ENVCHECK_CACHE_LIMIT", "0")
    name, _ = publish(server, "one")

    with open_target(name).members() as (image,):
        first = image.gather(Plan())
        server.requests.clear()
        assert image.gather(Plan()) == first

    assert not server.requests
    assert not (tmp_path / "cache").exists()


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :]


DAMAGES = {
    "emptied": lambda data, other: b"",
    "truncated": lambda data, other: data[: len(data) // 2],
    "zeroed": lambda data, other: bytes(len(data)),
    "extended": lambda data, other: data + b"\0",
    "flipped at the start": lambda data, other: flip(data, 13),
    "flipped in the middle": lambda data, other: flip(data, len(data) // 2),
    "flipped at the end": lambda data, other: flip(data, len(data) - 7),
    "swapped": lambda data, other: other,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_fetched_again_and_mended(server, directory, damage):
    judge(publish(server, "other")[0])
    (other,) = directory.glob("*.layer")
    name, layer = publish(server, "one", 5000)
    facts = judge(name).facts

    (entry,) = set(directory.glob("*.layer")) - {other}
    for path in (entry, entry.with_suffix(".used")):
        path.write_bytes(DAMAGES[damage](path.read_bytes(), other.read_bytes()))

    assert judge(name).facts == judge(name).facts == facts
    assert fetches(server, layer) == 2


def test_a_copy_of_the_cache_serves_elsewhere_and_is_private(server, tmp_path, monkeypatch):
    name, layer = publish(server, "one")
    facts = judge(name).facts
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.glob("cache/*/layers/*"))

    shutil.copytree(tmp_path / "cache", tmp_path / "restored", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "restored/envcheck/layers").chmod(0o777)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "restored"))

    assert (judge(name).facts, fetches(server, layer)) == (facts, 1)
    assert (tmp_path / "restored/envcheck/layers").stat().st_mode & 0o777 == 0o700


def test_another_release_does_not_use_the_entries(server, monkeypatch):
    name, layer = publish(server, "one")
    judge(name)
    monkeypatch.setattr(cache_module, "VERSION", "9.9")
    judge(name)
    assert fetches(server, layer) == 2


def test_the_entry_used_longest_ago_is_evicted(server, directory, monkeypatch):
    monkeypatch.setenv("ENVCHECK_CACHE_LIMIT", str(250_000 / 2**30))
    images = {label: publish(server, label, 100_000, tag=label) for label in "abc"}
    for label in "abac":
        judge(images[label][0])
        for path in directory.iterdir():
            os.utime(path, (0, 0))

    cached = {path.name.partition(".")[0] for path in directory.iterdir()}
    assert cached == {images[label][1]["digest"].replace(":", "-") for label in "ac"}

    assert judge(publish(server, "huge", 300_000)[0]).facts.system.os == "huge"
    assert {path.name.partition(".")[0] for path in directory.iterdir()} == cached


def test_an_invalid_limit_is_a_usage_error(server, monkeypatch):
    monkeypatch.setenv("ENVCHECK_CACHE_LIMIT", "10GB")
    with pytest.raises(UsageError, match="ENVCHECK_CACHE_LIMIT is a number of GiB"):
        judge(publish(server, "one")[0])


def test_eviction_does_not_disturb_a_run_that_has_the_entry_open(server, directory):
    name, layer = publish(server, "one")
    judge(name)

    with open_target(name).members() as (image,):
        facts = image.gather(Plan())
        assert LayerCache().make_room()
        assert not list(directory.iterdir())
        assert image.gather(Plan()) == facts

    assert fetches(server, layer) == 1


def test_runs_that_write_one_entry_at_once_agree(server, directory):
    name, layer = publish(server, "one", 50_000)
    all_have_started = threading.Barrier(3, timeout=30)

    def wait_for_the_others(request):
        if request.path.endswith(layer["digest"]):
            all_have_started.wait()

    server.script = wait_for_the_others
    with ThreadPoolExecutor(3) as pool:
        facts = list(pool.map(lambda _: judge(name).facts, range(3)))

    assert facts == [judge(name).facts] * 3
    assert fetches(server, layer) == 3
    assert sorted(path.suffix for path in directory.iterdir()) == [".layer", ".used"]


@pytest.mark.parametrize(
    ("ending", "left"),
    [(signal.SIGKILL, 1), pytest.param(signal.SIGINT, 0, marks=pytest.mark.integration)],
)
def test_what_an_ended_run_leaves_is_removed_and_a_living_runs_is_not(
    server, directory, ending, left
):
    name, layer = publish(server, "one")
    has_asked, may_answer = threading.Event(), threading.Event()

    def stall(request):
        if request.path.endswith(layer["digest"]) and not has_asked.is_set():
            has_asked.set()
            may_answer.wait(60)

    server.script = stall
    argv = [sys.executable, "-m", "envcheck", "validate", name]
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as run:
        try:
            assert has_asked.wait(60)
            judge(publish(server, "other", tag="other")[0])
            assert len(list(directory.glob("*.partial"))) == 1

            run.send_signal(ending)
            run.wait(30)  # although its download still hangs
        finally:
            run.kill()
            may_answer.set()

    assert len(list(directory.glob("*.partial"))) == left
    assert judge(name).facts.system.os == "one"
    assert not list(directory.glob("*.partial"))


def test_a_cache_that_cannot_be_made_is_done_without(server, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert judge(publish(server, "one")[0]).facts.system.os == "one"


@contextlib.contextmanager
def full_disk(monkeypatch, has_room):
    """Writes to a new entry fail unless `has_room` holds for its path and its size."""
    write = os.write

    def write_if_room(descriptor, data):
        if not has_room(os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor).st_size):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_if_room)
        yield


def test_a_layer_moves_to_tmpdir_if_the_caches_disk_fills_up(server, directory, monkeypatch):
    name, layer = publish(server, "one", 2_000_000)
    with full_disk(monkeypatch, lambda path, size: ".partial" not in path or size < 500_000):
        facts = judge(name).facts

    assert (fetches(server, layer), list(directory.iterdir())) == (1, [])
    assert facts == judge(name).facts


def test_old_entries_give_way_on_a_full_disk(server, directory, monkeypatch):
    judge(publish(server, "old")[0])
    (old,) = directory.glob("*.layer")

    with full_disk(monkeypatch, lambda path, size: not old.exists()):
        assert judge(publish(server, "new")[0]).facts.system.os == "new"
    assert len(list(directory.glob("*.layer"))) == 1


def test_no_room_anywhere_is_an_error_with_its_cause(server, monkeypatch):
    name, _ = publish(server, "one")
    with full_disk(monkeypatch, lambda path, size: False):
        assert "could not be written: No space left on device" in error(name, None)


def test_a_secret_stays_out_of_the_cache_even_if_a_check_reads_it(server, directory):
    files = {
        "bin/sh": b"",
        "root/.aws/credentials": "aws_secret_access_key = never-cached-1",
        "app/deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\nnever-cached-2",
        "app/.env": "export API_KEY=never-cached-3\nexport LD_LIBRARY_PATH=/from/the/file\npython3",
        "app/train.py": "import torch",
    }
    image = server.layout.image([tar(files)], "gzip", Cmd=["/bin/sh", "/app/.env"])
    name = server.publish(image)

    first, second = judge(name).facts, judge(name).facts

    assert "/from/the/file" in repr(first)
    assert first == second
    (entry,) = directory.glob("*.layer")
    assert b"import torch" in entry.read_bytes()
    assert b"never-cached" not in entry.read_bytes()


def test_which_files_may_hold_a_secret():
    private = ["root/.ssh/config", "./.netrc", "etc/shadow", "a/secrets.yaml", "a/hf/token"]
    private += ["root/.ngc/config", "root/.gitconfig"]
    public = ["lib/secrets.py", "app/.env/pyvenv.cfg", "etc/passwd", "a/tokenizer.json"]
    public += ["opt/conda/conda-meta/conda-token-0.5-0.json", "app/.docker/start"]

    assert all(may_hold_secret(path, b"text") for path in private)
    assert not any(may_hold_secret(path, b"text") for path in public)
    assert not may_hold_secret("lib/libsecret-1.so.0", b"\x7fELF")

    assert may_hold_secret("etc/apt/sources.list", b"deb https://me:hunter2@example.test/ a b")
    assert may_hold_secret("opt/conda/.condarc", b"- https://example.test/t/%s/a" % (b"x" * 39))
    assert not may_hold_secret("opt/conda/.condarc", b"- https://example.test:8443/a@b")


def test_a_later_run_that_needs_more_fetches_the_layer_once_more(server, monkeypatch):
    files = {"bin/sh": b"", "app/run.log": "#" * 9000 + "\nexport LD_LIBRARY_PATH=/late\npython3\n"}
    name = server.publish(server.layout.image([tar(files)], "gzip"))
    (layer,) = server.layout.layers

    judge(name)
    assert fetches(server, layer) == 1

    later = [judge(name, command="/bin/sh /app/run.log").facts for _ in range(2)]
    assert fetches(server, layer) == 2

    monkeypatch.setenv("ENVCHECK_CACHE_LIMIT", "0")
    assert later == [judge(name, command="/bin/sh /app/run.log").facts] * 2
    assert "/late" in repr(later[0])
