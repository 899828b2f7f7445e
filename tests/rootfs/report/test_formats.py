"""What the HTML, the Markdown and the JUnit say about real roots."""

import re
import xml.etree.ElementTree as ElementTree
from dataclasses import replace

import pytest

from envcheck.core.findings import Finding, Outcome, line
from envcheck.matrix import Matrix
from envcheck.model.report import InspectedTarget, Report
from envcheck.report import gpu_coverage, junit, markdown, routes
from envcheck.report.overview import Overview
from envcheck.report.text import format_finding
from tests.support import reports
from tests.support.pages import in_html, on_github
from tests.support.roots import Root


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    return reports.judged(reports.nvidia(Root(tmp_path_factory.mktemp("nvidia"))), "train:1.4")


def states(chart, name):
    cells = next(row.cells for row in chart.rows if row.name == name)
    return {column.gpu.arch: cell for column, cell in zip(chart.columns, cells, strict=True)}


@pytest.mark.parametrize("shown", [on_github, in_html])
def test_failures_come_first_with_their_evidence_and_fix(broken, shown):
    text = shown(*broken).text
    parts = [
        "FAIL",
        "needs ncclCommRegister",
        "LD_LIBRARY_PATH, entry 2",
        "Remove /opt/conda/lib from LD_LIBRARY_PATH",
    ]
    places = [text.index(part) for part in [*parts, "flash_attn has no code", "No GPU was opened"]]
    assert places == sorted(places)
    assert [part for part in (*reports.HOSTS, "12.4.127", "sha256:3f9a") if part not in text] == []


def test_the_picture_of_nvidia_gpus_agrees_with_the_findings(broken):
    report, matrix = broken
    (chart,) = gpu_coverage.make_charts(report.targets[0].facts, matrix)
    torch, flash = states(chart, "libtorch_cuda.so"), states(chart, "_kernels.abi3.so")
    assert [torch[arch].state for arch in ("sm_70", "sm_89", "sm_100")] == ["none", "native", "ptx"]
    assert torch["sm_100"].note == "570"
    assert [states(chart, "NVIDIA's libraries")[arch].state for arch in ("sm_90", "sm_100")] == [
        "supported",
        "unknown",
    ]
    for column in (column for column in chart.columns if column.is_a_hosts):
        lacking = {
            f.subject
            for f in report.findings
            if "has no code for the " + column.gpu.model in f.message
        }
        cells = {"torch": torch[column.gpu.arch], "flash_attn": flash[column.gpu.arch]}
        assert lacking == {owner for owner, cell in cells.items() if cell.state == "none"}
    assert [column.gpu.model for column in chart.columns if column.is_a_hosts] == [
        "V100",
        "A100",
        "B200",
    ]


def test_the_picture_of_amd_gpus(root):
    report, matrix = reports.judged(reports.amd(root), "rocm", ["gpu=MI250"])
    (chart,) = gpu_coverage.make_charts(report.targets[0].facts, matrix)
    rccl = states(chart, "librccl.so.1.0.60304")
    assert [rccl[arch].state for arch in ("gfx908", "gfx90a", "gfx1100")] == [
        "none",
        "depends",
        "native",
    ]
    assert "torch, Tensile files" in in_html(report, matrix).text


def test_the_search_path_names_the_winner_and_what_it_hides(broken):
    first = routes.list_library_choices(broken[0].targets[0].facts)[0]
    assert (first.name, first.loaded.version, first.loaded.how) == (
        "libnccl.so.2",
        "2.14.3",
        "LD_LIBRARY_PATH, entry 2",
    )
    assert [(place.version, place.via) for place in first.hidden] == [("2.21.5", "runpath")]


def test_the_grid_follows_strict_and_the_verdict_follows_the_users_tests(broken):
    warned = reports.saying("x", Outcome.WARN)
    warned = replace(
        warned, targets=(replace(warned.targets[0], facts=broken[0].targets[0].facts),)
    )
    for strict, verdict, cell in ((False, "pass", "warn"), (True, "fail", "fail")):
        view = Overview(replace(warned, strict=strict), Matrix())
        assert (
            view.verdict,
            view.lines[0].overall.verdict,
            view.lines[0].on_hosts["x"].verdict,
        ) == (
            verdict,
            cell,
            cell,
        )
    assert "envcheck: FAIL" in markdown.render(Overview(warned, Matrix(), tests_passed=False))


@pytest.mark.parametrize("shown", [on_github, in_html])
def test_like_nodes_are_said_once(broken, shown):
    text = shown(*reports.cluster(broken[0], 200, odd=[17])).text
    assert "slurm://n[1-16,18-199]" in text
    assert "198 of 200 targets passed" in text
    assert text.count("Drain the node.") == 1


def test_markdown_that_does_not_fit_says_what_is_left_out(broken):
    long = "é" * 5000
    findings = [
        Finding(
            "r",
            f"{n}{long}",
            Outcome.FAIL,
            long,
            (line("loads", long),) * 50,
            long,
            target=f"t{n}x",
        )
        for n in range(60)
    ]
    findings += [
        replace(found, outcome=outcome)
        for found in findings
        for outcome in (Outcome.WARN, Outcome.SKIP)
    ]
    targets = [
        InspectedTarget(f"t{n}x", long, broken[0].targets[0].facts, (f"{n}{long}",))
        for n in range(60)
    ]
    page = on_github(Report(tuple(targets), tuple(findings)))
    assert (
        int(re.search(r"(\d+) more failures did not fit", page.text)[1])
        == 60 - page.text.count("FAIL r")
        < 60
    )


def test_junit_has_the_cause_and_the_fix_where_each_reader_looks(broken):
    report = broken[0]
    report = replace(report, targets=(replace(report.targets[0], digest="sha256:abc"),))
    (suite,) = ElementTree.fromstring(junit.render(report))
    cases = suite.findall("testcase")
    assert (cases[0].get("classname"), suite.get("name")) == ("envcheck.train:1_4", "envcheck")
    assert all(float(node.get("time")) == 0 for node in [suite, *cases])
    failures = [(node.get("message"), node.text) for node in suite.iter("failure")]
    blocking = [format_finding(found) for found in report.ordered_findings() if found.blocks()]
    assert failures == [(f"{text}\nbasis    predicted from files",) * 2 for text in blocking]
    assert [int(suite.get(name)) for name in ("tests", "failures")] == [len(report.findings), 2]
    properties = {node.get("name"): node.get("value") for node in suite.find("properties")}
    wanted = {
        "id": report.targets[0].id,
        "digest": "sha256:abc",
        "version.nccl": "2.14.3",
        "envcheck.verdict": "fail",
    }
    assert wanted.items() <= properties.items()
