"""Hosts that fail for one cause share a finding on the screen, and nothing about them is lost."""

import io
from dataclasses import replace

import pytest

from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.report import InspectedTarget, Report
from envcheck.report import junit
from envcheck.report.console import make_console
from envcheck.report.terminal import show_report
from tests.support.pages import on_github

HOSTS = [f"pool{number}x" for number in range(20)]


def too_old(host, driver):
    return Finding(
        rule="driver-version",
        subject="cuda",
        outcome=Outcome.FAIL,
        message=f"It needs driver 580. With driver {driver}, CUDA fails. Nothing runs.",
        details=(line("from", "/opt/version.py"), line("branch", f"R{driver[:3]}")),
        fix=f"Upgrade from the {driver[:3]} series.",
        target="train:1",
        host=host,
    )


def report_of(findings, source=""):
    target = InspectedTarget("train:1", None, Facts(image_source=source))
    return Report((target,), tuple(findings))


def on_screen(report):
    screen = io.StringIO()
    show_report(make_console(screen), report)
    return screen.getvalue()


def in_markdown(report):
    return on_github(report).text


@pytest.mark.parametrize("render", [on_screen, in_markdown])
def test_a_fleet_shares_one_finding_and_each_host_keeps_its_own_part(render):
    drivers = {host: f"{(535, 550)[index % 2]}.{index}" for index, host in enumerate(HOSTS)}
    text = render(report_of(too_old(host, driver) for host, driver in drivers.items()))

    for common in ("FAIL driver-version", "It needs driver 580.", "Nothing runs.", "/opt/version"):
        assert text.count(common) == 1
    for host, driver in drivers.items():
        assert f"On {host}: With driver {driver}, CUDA fails." in text

    assert text.index("It needs") < text.index("With driver") < text.index("Nothing runs")

    for own in ("Upgrade from the 550 series.", "R550"):
        (own_line,) = [each for each in text.splitlines() if own in each]
        assert [host for host in HOSTS if host in own_line] == HOSTS[1::2]


@pytest.mark.parametrize("render", [on_screen, in_markdown])
@pytest.mark.parametrize("count", [1, 3, 20])
def test_hosts_that_agree_in_every_word_are_still_named(render, count):
    text = render(report_of(too_old(host, "535.1") for host in HOSTS[:count]))

    assert text.count("It needs driver 580. With driver 535.1, CUDA fails. Nothing runs.") == 1
    assert [host for host in HOSTS if host in text] == HOSTS[:count]


@pytest.mark.parametrize("render", [on_screen, in_markdown])
@pytest.mark.parametrize(
    "change",
    [
        {"subject": "cudnn"},
        {"code": "other"},
        {"outcome": Outcome.WARN},
        {"repair": ("ENV A=b",)},
        {"host": None},
    ],
)
def test_the_same_words_with_another_cause_stay_apart(render, change):
    findings = [too_old("a", "535.1"), replace(too_old("b", "535.1"), **change)]
    assert render(report_of(findings)).count("It needs driver 580.") == 2


def test_json_and_junit_keep_a_finding_for_each_host():
    report = report_of(too_old(host, "535.1") for host in HOSTS)

    assert [finding["host"] for finding in report.to_json()["findings"]] == HOSTS
    assert junit.render(report).count("<failure") == len(HOSTS)


@pytest.mark.parametrize("render", [on_screen, in_markdown])
def test_a_report_says_which_copy_of_an_image_was_judged(render):
    assert "the local copy" in render(report_of([], source="local"))
    assert "pulled from the registry" in render(report_of([], source="pulled"))
    assert "read from the registry" in render(report_of([], source="registry"))
    assert "registry" not in render(report_of([]))
