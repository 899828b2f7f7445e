"""Prose is output: with noise for every message, fix and piece of evidence, no outcome changes."""

import random
from dataclasses import replace
from datetime import date

import pytest

from envcheck.core.facts.apptainer import Apptainer, Environment
from envcheck.core.facts.history import History, Layer, Setting
from envcheck.core.findings import Finding
from envcheck.diff.compare import compare
from envcheck.model.report import InspectedTarget, Report
from envcheck.rules.engine.waivers import apply_waivers
from envcheck.rules.evaluation import evaluate
from tests.support.pinned import PINNED

VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "LOADEDMODULES")
LIBRARY = "/opt/conda/lib/libnccl.so.2"
# Words that would mean something to code that read them
WORDS = (*VARIABLES, LIBRARY, "Waived", "torch", "libnccl.so.2", "fail", "cuda", "measured", "")


def replace_all_text(monkeypatch):
    generator = random.Random(0)
    real_init = Finding.__init__

    def noise():
        return " ".join(generator.choices(WORDS, k=3))

    def init(finding, *arguments, **keywords):
        real_init(finding, *arguments, **keywords)
        details = tuple(replace(detail, values=(noise(),)) for detail in finding.details)
        vars(finding).update(message=noise(), fix=noise(), details=details)

    monkeypatch.setattr(Finding, "__init__", init)


def as_built_image(facts):
    steps = {name: (Setting(step=1, instruction=f"ENV {name}"),) for name in VARIABLES}
    return replace(
        facts, history=History(layers=(Layer("sha256:1"),), files={LIBRARY: 1}, variables=steps)
    )


def with_guessed_variables(facts):
    apptainer = replace(facts.apptainer or Apptainer(), environment=Environment(guessed=VARIABLES))
    return replace(facts, apptainer=apptainer)


def outcomes(case, facts):
    findings = evaluate(facts, case.matrix, target="image", asked_tier=case.asked_tier)
    findings = apply_waivers(findings, case.matrix.waive, date(2026, 1, 1))

    target = InspectedTarget("image", None, facts)
    report = Report((target,), tuple(findings))
    hosts = [report.verdict_on_host(target, host)[0] for host in case.matrix.hosts]

    # The labels show which layers and steps were blamed.
    rows = [
        (finding.key, finding.declared, [detail.label for detail in finding.details])
        for finding in findings
    ]
    return report.exit_status, hosts, rows


def differences(case):
    before = InspectedTarget("before", None, replace(case.facts, entry_points=(), env={}))
    difference = compare(before, InspectedTarget("after", None, case.facts), case.matrix)

    changes = [(change.subject, change.findings) for change in difference.changes]
    return changes, [finding.key for finding in difference.new]


def everything_about(case):
    variants = (case.facts, as_built_image(case.facts), with_guessed_variables(case.facts))
    return [outcomes(case, facts) for facts in variants], differences(case)


@pytest.mark.parametrize("rule", sorted({case.rule for case in PINNED}))
def test_noise_changes_no_outcome(rule, monkeypatch):
    cases = [case for case in PINNED if case.rule == rule]
    expected = list(map(everything_about, cases))
    wording = [finding.message for finding in evaluate(cases[0].facts, cases[0].matrix)]

    replace_all_text(monkeypatch)

    assert [finding.message for finding in evaluate(cases[0].facts, cases[0].matrix)] != wording
    assert list(map(everything_about, cases)) == expected
