"""`health` and `bundle`, as far as they need no driver."""

import json
import sys
import zipfile

import pytest

from envcheck.cli.main import main
from envcheck.core.health import command, nvml_probe
from envcheck.core.process import protocol
from tests.support.health import bundle, one_line
from tests.support.images import run


def test_a_kernel_gets_more_time_unless_the_time_is_stated():
    assert [
        command._parse_options(words).timeout
        for words in ([], ["--kernel"], ["--timeout=3", "--kernel"])
    ] == [55, 160, 3]


@pytest.mark.parametrize(
    "words", [[], ["health", "--nope"], ["health", "--timeout", "nan"], ["health", "--matrix=x"]]
)
def test_bad_usage_of_a_bundle_is_unhealthy(tmp_path, words):
    assert one_line(bundle(tmp_path, 'accelerator = "none"'), *words).startswith("unhealthy")


def test_the_line_holds_no_secret(tmp_path):
    line = one_line(bundle(tmp_path), "health", "--token=abc123xyz")
    assert "--token=" in line
    assert "abc123xyz" not in line


def test_an_internal_error_is_unhealthy(tmp_path):
    path = bundle(tmp_path)
    path.write_bytes(path.read_bytes().replace(b'"matrix": {', b'"matrix": ['))
    assert "envcheck itself failed: JSONDecodeError" in one_line(path, "health")


def test_a_bundle_is_reproducible_and_whole(tmp_path):
    first = bundle(tmp_path, "gpus = 4")
    data = first.read_bytes()
    run(
        sys.executable,
        "-m",
        "envcheck",
        "bundle",
        "--matrix",
        tmp_path / "m.toml",
        "-o",
        tmp_path / "new/b.pyz",
    )
    assert (tmp_path / "new/b.pyz").read_bytes() == data
    assert first.stat().st_mode & 0o777 == 0o755
    with zipfile.ZipFile(first) as archive:
        assert json.loads(archive.read("matrix.json"))["matrix"]["gpus"] == 4
        assert archive.read("pynvml.py").decode() == protocol.read_module_source("pynvml")
    assert main(["bundle", "--matrix", "no-such-matrix", "-o", str(first)]) == 2
    assert (
        main(["bundle", "-o", str(tmp_path)]) == main(["bundle", "-o", str(first / "below")]) == 2
    )
    assert first.read_bytes() == data
    assert sorted(path.name for path in tmp_path.iterdir()) == ["envcheck.pyz", "m.toml", "new"]


def test_little_of_pynvml_is_compiled_and_nothing_that_is_used_is_lost():
    whole = protocol.read_module_source("pynvml")
    part = nvml_probe.keep_used_statements(whole)
    assert len(part) < len(whole) / 5
    assert set(nvml_probe.USED_NAMES.split()) <= set(compile(part, "pynvml", "exec").co_names)


def test_health_imports_neither_the_collector_nor_the_facts():
    code = "import sys, envcheck.core.health.command; print(*sys.modules)"
    imported = run(sys.executable, "-c", code).split()
    assert [
        name
        for name in imported
        if name.startswith(("envcheck.core.facts", "envcheck.core.frameworks"))
    ] == []
