from dataclasses import replace
from datetime import date

import pytest

from envcheck.core.findings import Outcome
from envcheck.matrix import Waiver
from envcheck.rules.engine.waivers import apply_waivers
from tests.support.waivers import CUDNN, FAULT, GROUP, NCCL

TODAY = date(2027, 3, 1)
WAIVER = Waiver("library-missing", "not used")


def outcomes(findings, *waivers):
    return [(found.rule, found.outcome) for found in apply_waivers(findings, waivers, TODAY)]


@pytest.mark.parametrize("outcome", [Outcome.FAIL, Outcome.WARN, Outcome.UNKNOWN])
@pytest.mark.parametrize("subject", [None, "libx[1].so", "libx*"])
def test_a_waived_finding_keeps_its_message_and_gains_the_reason(outcome, subject):
    (found,) = apply_waivers(
        [replace(FAULT, outcome=outcome)], [replace(WAIVER, subject=subject)], TODAY
    )
    note = " Waived: not used."
    assert found == replace(
        FAULT, outcome=Outcome.WAIVED, message=f"It is missing.{note}", waiver_note=note
    )
    assert not found.blocks(strict=True)


@pytest.mark.parametrize("outcome", [Outcome.PASS, Outcome.SKIP])
def test_a_waiver_of_what_does_not_fail_is_unused(outcome):
    expected = [("library-missing", outcome), ("waiver-unused", "warn")]
    assert outcomes([replace(FAULT, outcome=outcome)], WAIVER) == expected


@pytest.mark.parametrize(
    "waiver", [replace(WAIVER, subject="libx"), replace(WAIVER, rule="import-fails")]
)
def test_another_subject_or_rule_is_not_waived(waiver):
    assert outcomes([FAULT], waiver) == [("library-missing", "fail"), ("waiver-unused", "warn")]


def test_an_unused_waiver_lists_the_subjects_that_it_missed():
    assert (
        FAULT.subject
        in apply_waivers([FAULT], [replace(WAIVER, subject="libx")], TODAY)[1].evidence[-1]
    )


def test_a_waiver_holds_on_its_last_day_and_fails_after_it():
    expired = replace(WAIVER, until=date(2027, 2, 28))
    assert outcomes([FAULT], replace(WAIVER, until=TODAY)) == [("library-missing", "waived")]
    assert outcomes([FAULT], expired) == [("library-missing", "fail"), ("waiver-expired", "fail")]
    assert outcomes([], expired) == [("waiver-expired", "fail")]


def test_an_expiry_cannot_be_waived():
    waivers = replace(WAIVER, until=date(2020, 1, 1)), Waiver("waiver-expired", "later")
    assert outcomes([], *waivers) == [("waiver-expired", "fail"), ("waiver-unused", "warn")]


def test_use_on_one_target_is_enough_and_overlapping_waivers_are_both_used():
    findings = [replace(FAULT, outcome=Outcome.PASS, target="b"), FAULT]
    expected = [("library-missing", "pass"), ("library-missing", "waived")]
    assert outcomes(findings, WAIVER, replace(WAIVER, subject="lib*")) == expected


def test_findings_about_waivers_have_distinct_names():
    findings = apply_waivers([], [WAIVER, replace(WAIVER, reason="again")], TODAY)
    assert [found.subject for found in findings] == ["library-missing", "library-missing (2)"]


def test_a_glob_does_not_reach_from_one_library_into_the_next():
    waiver = replace(WAIVER, subject="libcudnn*.so.2")
    assert outcomes([GROUP], waiver) == [("library-missing", "fail"), ("waiver-unused", "warn")]


def test_a_finding_that_cannot_be_split_says_what_is_not_waived():
    first, second = Waiver(GROUP.rule, "one", CUDNN), Waiver(GROUP.rule, "two", NCCL)

    (partly,) = apply_waivers([GROUP], [first], TODAY)
    (wholly,) = apply_waivers([GROUP], [first, second], TODAY)

    assert (partly.outcome, wholly.outcome) == (Outcome.FAIL, Outcome.WAIVED)
    assert partly.message.endswith(f"A waiver covers {CUDNN}, and none covers {NCCL}.")
    assert wholly.message.endswith("Waived: one; and: two.")


@pytest.mark.parametrize(
    ("subject", "subjects", "named", "outcome"),
    [
        ("cudnn for torch", ("cudnn",), "cudnn", "waived"),
        ("cudnn for torch", ("cudnn",), "cudnn for t*", "waived"),
        ("cudnn for torch", ("cudnn",), "cudnn for jax", "fail"),
        ("/opt/lib/libjemalloc.so.2", (), "libjemalloc.so.2", "waived"),
        ("libgomp-a34b3233.so.1", (), "libgomp", "waived"),
        ("libcudnn_ops.so.9", (), "libcudnn", "fail"),
        ("libcuda.so.1", (), "libcuda.so", "fail"),
        (CUDNN, (), "libcudnn.so.8", "fail"),
    ],
)
def test_a_subject_is_matched_by_its_plain_name(subject, subjects, named, outcome):
    found = replace(FAULT, subject=subject, subjects=subjects)
    assert outcomes([found], replace(WAIVER, subject=named))[0] == ("library-missing", outcome)


def test_a_plugins_list_of_libraries_is_waived_name_by_name():
    found = replace(FAULT, subject="liba.so.1, libb.so.2", subjects=("liba.so.1, libb.so.2",))
    first, second = replace(WAIVER, subject="liba*"), replace(WAIVER, subject="libb")

    assert outcomes([found], first) == [("library-missing", "fail")]
    assert outcomes([found], first, second) == [("library-missing", "waived")]
