"""`pytest --envcheck TARGET`."""

import xml.etree.ElementTree as ElementTree

import pytest

from tests.support import archives, stacks
from tests.support.roots import Root, need_sandbox

OWN_TESTS = """
import pytest

def test_facts(facts):
    assert facts.python.distribution("torch").version == "2.6.0"

def test_command(envcheck_run):
    code = "import os, torch; print(os.environ['JOB'], input())"
    done = envcheck_run(["python3", "-c", code], input="b")
    assert (done.returncode, done.stdout) == (0, "a b\\n")

@pytest.mark.envcheck_requires("cuda", nccl=">=2.19", cudnn=False)
def test_runs():
    assert True

@pytest.mark.envcheck_requires(nccl=">=2.27")
def test_is_skipped():
    assert False
"""


@pytest.fixture
def target(root):
    stacks.torch(root)
    stacks.nccl(root, "/opt/conda/lib/libnccl.so.2", "2.14.3")
    return f"--envcheck={root.folder}"


def test_it_is_inert_without_a_target(pytester):
    pytester.makepyfile(
        OWN_TESTS
        + "\ndef test_plain():\n    import sys\n    assert 'envcheck.rules' not in sys.modules"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1, skipped=4)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_findings_and_the_users_tests_run_together(pytester, target, workers):
    need_sandbox()
    pytester.makepyfile(OWN_TESTS)
    result = pytester.runpytest_subprocess(
        target, "--envcheck-env=JOB=a", "-n", workers, "--junitxml=j.xml", "-rs"
    )
    result.assert_outcomes(passed=2 + 3, skipped=3 + 1)
    result.stdout.fnmatch_lines(["*needs nccl >=2.27*NCCL 2.21.5*"])
    names = {
        case.get("name") for case in ElementTree.parse(pytester.path / "j.xml").iter("testcase")
    }
    assert {"python-import[torch]", "test_facts"} <= names


@pytest.mark.integration
def test_facts_are_gathered_once_for_all_workers(pytester, tmp_path):
    pytester.makepyfile(counted=f"open({str(tmp_path / 'count')!r}, 'a').write('x')")
    pytester.makefile(".toml", m='schema = 1\nimports = ["counted"]')
    result = pytester.runpytest_subprocess(
        "--envcheck=node", "--envcheck-matrix=m.toml", "-n2", "-k", "counted"
    )
    result.assert_outcomes(passed=1)
    assert (tmp_path / "count").read_text() == "x"


def test_a_failure_is_selected_by_its_rule(pytester, target):
    result = pytester.runpytest_subprocess(
        target, "--envcheck-env=LD_LIBRARY_PATH=/opt/conda/lib", "-k", "shadowed"
    )
    result.assert_outcomes(failed=1, deselected=4)
    result.stdout.fnmatch_lines(["*NCCL 2.14.3 lacks*", "fix*Remove /opt/conda/lib*"])


@pytest.mark.integration
def test_warnings_are_shown_and_fail_under_strict(pytester, target):
    warned = (target, "--envcheck-env=LD_LIBRARY_PATH=/x:")
    result = pytester.runpytest_subprocess(*warned)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["WARN empty-path-element*"])
    assert pytester.runpytest_subprocess(*warned, "--envcheck-strict").ret == 1


def test_a_test_runs_once_for_each_target(pytester, target, tmp_path):
    (tmp_path / "bare").mkdir()
    bare = Root(tmp_path / "bare")
    pytester.makepyfile(
        'import pytest\n@pytest.mark.envcheck_requires("nccl")\ndef test_own():\n    assert True'
    )
    result = pytester.runpytest_subprocess(
        target, f"--envcheck={bare.folder}", "-m", "not envcheck"
    )
    assert (result.parseoutcomes()["passed"], result.parseoutcomes()["skipped"]) == (1, 1)


@pytest.mark.integration
def test_bad_input_is_an_error_and_no_skip(pytester, target):
    assert (
        pytester.runpytest_subprocess(target, "--envcheck-matrix=nothing").ret
        == pytest.ExitCode.USAGE_ERROR
    )
    assert (
        pytester.runpytest_subprocess("--envcheck=/no/such/root").ret
        == pytest.ExitCode.TESTS_FAILED
    )
    pytester.makepyfile(
        'import pytest\n@pytest.mark.envcheck_requires(ncl="2")\ndef test_own():\n    assert True'
    )
    result = pytester.runpytest_subprocess(target, "-m", "not envcheck")
    assert result.parseoutcomes()["errors"] == 1
    result.stdout.fnmatch_lines(['*did you mean "nccl"*'])


def test_one_platform_of_an_archive(pytester, tmp_path):
    layers, layout = [archives.tar({"etc/os-release": "ID=debian\n"})], archives.Layout()
    platforms = layout.index(
        *(layout.image(layers, architecture=each) for each in ("amd64", "arm64"))
    )
    folder = archives.write(tmp_path / "oci", layout.holding(platforms), "folder")
    result = pytester.runpytest_subprocess(
        f"--envcheck={folder}", "--envcheck-platform=linux/s390x"
    )
    result.stdout.fnmatch_lines(["*s390x*arm64*"])


def test_no_command_runs_in_an_archive(pytester, tmp_path):
    saved = archives.write(
        tmp_path / "a.tar", archives.saved([archives.tar({"etc/os-release": ""})], "train:1.4")
    )
    pytester.makepyfile("def test_command(envcheck_run):\n    envcheck_run(['true'])")
    result = pytester.runpytest_subprocess(f"--envcheck={saved}:train:1.4", "-k", "test_command")
    result.stdout.fnmatch_lines(["*nothing can be run there*"])
