"""Each subject's fixture and marker."""

from dataclasses import replace
from fnmatch import fnmatchcase

import pytest

from envcheck.core.facts.components import Component
from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.pytest_plugin import subjects
from envcheck.rules.builtin import RULES
from tests.support import mpi, rdma, stacks


def use(name, facts):
    """Call a subject's fixture."""
    return getattr(getattr(subjects, name), name).__wrapped__(facts)


def test_a_fixture_gives_the_copy_that_loads_or_skips(root):
    stacks.torch(root)
    stacks.nccl(root, "/opt/old/libnccl.so.2", "2.14.3")
    rdma.rdma_core(root)
    facts = root.judge().facts

    assert use("cuda", facts).version == "12.4.127"
    assert use("nccl", facts).version == "2.21.5"
    assert use("nccl", facts).satisfies(">=2.19")
    assert not use("nccl", facts).satisfies("2.14")
    assert (use("rdma", facts).version, use("rdma", facts).providers) == ("54.0", ("mlx5",))

    for absent in ("cudnn", "rocm", "mpi", "driver"):
        with pytest.raises(pytest.skip.Exception):
            use(absent, facts)


def test_the_driver_is_that_of_the_node():
    assert use("driver", Facts(nvidia=Nvidia(kernel_driver="580.65.06"))).version == "580.65.06"


def test_what_could_not_be_looked_for_fails_the_test_and_does_not_skip_it():
    facts = Facts(components={"nccl": Component(unseen=("/opt: Permission denied",))})

    with pytest.raises(pytest.fail.Exception, match="Permission denied"):
        use("nccl", facts)


@pytest.mark.parametrize(
    ("build", "is_aware"),
    [({"cuda": True}, True), ({"cuda": True, "enabled": False}, False), ({}, False)],
)
def test_mpi_is_gpu_aware_if_that_is_built_and_enabled(root, build, is_aware):
    root.env["PATH"] = "/opt/mpi/bin:/usr/bin"
    mpi.openmpi(root, "/opt/mpi", "4.1.6", **build)

    found = use("mpi", root.judge().facts)

    assert (found.name, found.version, found.gpu_aware) == ("openmpi", "4.1.6", is_aware)


def test_gpu_awareness_that_cannot_be_told_is_neither_true_nor_false(root):
    mpi.openmpi(root, "/opt/mpi", "4.1.6", cuda=True)
    facts = root.judge().facts
    libraries = tuple(replace(library, gpu={}) for library in facts.mpi.libraries)

    found = use("mpi", replace(facts, mpi=replace(facts.mpi, libraries=libraries)))

    with pytest.raises(pytest.fail.Exception, match="may or may not"):
        assert not found.gpu_aware


@pytest.mark.parametrize(
    ("rule", "subject", "markers"),
    [
        ("verbs-provider", "mlx5", {"rdma"}),
        ("library-missing", "libcudnn.so.9, libcublas.so.12", {"cuda", "cudnn"}),
        ("library-shadowed", "libnccl.so.2", {"nccl"}),
        ("component-version", "openmpi", {"mpi"}),
        ("built-against", "cudnn for torch", {"cudnn"}),
        ("driver-version", "cuda", {"cuda", "driver"}),
        ("gfx-target", "torch", {"rocm"}),
        ("python-import", "numpy", set()),
    ],
)
def test_a_finding_has_the_markers_of_what_it_is_about(rule, subject, markers):
    finding = Finding(rule, subject, Outcome.FAIL, message="")

    covering = [plugin.SUBJECT for plugin in subjects.PLUGINS if plugin.SUBJECT.covers(finding)]

    assert {each.marker for each in covering} == markers


def test_each_pattern_names_a_rule():
    for plugin in subjects.PLUGINS:
        for pattern in plugin.SUBJECT.rules:
            assert any(fnmatchcase(name, pattern) for name in RULES), pattern


def test_a_marker_selects_findings_and_tests_and_no_conftest_skips_a_failure(pytester, root):
    stacks.torch(root)
    stacks.nccl(root, "/opt/old/libnccl.so.2", "2.14.3")
    pytester.makepyfile("def test_a(nccl):\n    assert nccl.version\ndef test_b():\n    assert 0")
    pytester.makeconftest(
        """
        import pytest

        def pytest_collection_modifyitems(items):
            for item in items:
                if "nccl" in item.keywords:
                    item.add_marker(pytest.mark.skip("no GPU here"))
        """
    )

    options = [f"--envcheck={root.folder}", "--envcheck-env=LD_LIBRARY_PATH=/opt/old"]
    result = pytester.runpytest_subprocess(*options, "-m", "nccl", "--strict-markers", "-v")

    assert result.ret == 1
    result.stdout.fnmatch_lines(["*library-shadowed*ERROR*", "*test_a SKIPPED*"])
    result.stdout.no_fnmatch_line("*test_b*")


def test_with_no_target_a_fixture_skips_unless_another_plugin_has_it(pytester):
    pytester.makepyfile(
        browser="import pytest\n@pytest.fixture\ndef driver():\n    return 'firefox'",
        test_a="def test_a(driver):\n    assert driver == 'firefox'",
        test_b="def test_b(mpi):\n    assert 0",
    )

    pytester.runpytest_subprocess("-p", "browser").assert_outcomes(passed=1, skipped=1)


def test_a_projects_own_names_keep_their_meaning_and_get_no_marker(pytester, root):
    stacks.torch(root)
    pytester.makeconftest("pytest_plugins = ['own']")
    pytester.makepyfile(
        own="""
        import pytest

        @pytest.fixture(name="driver")
        def browser():
            return "firefox"

        @pytest.fixture
        def facts():
            return "mine"
        """,
        test_a="""
        import pytest

        @pytest.mark.parametrize("cuda", [True])
        def test_a(driver, facts, cuda, nccl, request):
            assert (driver, facts, nccl.version) == ("firefox", "mine", "2.21.5")
            assert {mark.name for mark in request.node.iter_markers()} == {"parametrize", "nccl"}
        """,
    )

    result = pytester.runpytest_subprocess(f"--envcheck={root.folder}", "-m", "not envcheck")

    result.assert_outcomes(passed=1)
