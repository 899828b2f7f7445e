"""A user's own commands, and figures held to references."""

import os

import pytest

from tests.support.measurements import CHECK

GOOD = "rank 0 on n1\nrank 1 on n2\nper GPU: 3 (warm-up)\nper GPU: 180.9 \nslope 2.2\nTotal done\n"


def bench(root, output=GOOD, then=""):
    root.write("/bench", f"cat <<END\n{output}END\n{then}")
    return root.judge(CHECK, "exec")


def test_figures_on_their_bounds_pass(root):
    verdict = bench(root)
    verdict.is_clean()
    verdict.has("pass", "reference", "images-per-second", "180.9", "at least 180.9")
    bench(root, GOOD.replace("180.9", "900")).is_clean()


@pytest.mark.parametrize(
    ("old", "new", "rule", "subject", "words"),
    [
        ("180.9", "180.8", "reference", "images-per-second", "180.8; the reference is 201"),
        ("2.2", "2.21", "reference", "slope", "at least 1.8 and at most 2.2"),
        ("n2", "n1", "check", "resnet", "n1 and n1"),
        ("rank 1 on n2", "", "check", "resnet", "two or more"),
        (
            "Total done",
            "Total failed",
            "check",
            "resnet",
            "printed nothing that matches /^Total done$/",
        ),
        ("slope 2.2", "slope nan", "check", "resnet", "no number for"),
        ("warm-up", "loss NaN", "check", "resnet", "printed 'NaN'"),
    ],
)
def test_one_thing_is_wrong_in_the_output(root, old, new, rule, subject, words):
    bench(root, GOOD.replace(old, new)).only("fail", rule, subject, words)


@pytest.mark.parametrize(
    ("then", "words"),
    [("exit 3", "status 3"), ("sleep 600", "within 3 s"), ("kill -9 $$", "signal 9")],
)
def test_a_command_that_does_not_end_well(root, then, words):
    bench(root, then=then).only("fail", "check", "resnet", words, "Total done")


def test_a_command_that_is_not_there_and_one_that_the_tier_leaves_out(root):
    root.judge(CHECK.replace('"sh"', '"gone"'), "exec").only(
        "fail", "check", "resnet", "cannot be started"
    )
    verdict = root.judge(CHECK)
    verdict.is_clean()
    verdict.has("skip", "check", "resnet", "tier exec")
    verdict.has("skip", "reference", "slope", "tier exec")


def test_a_reference_for_the_machines_of_one_name(root):
    bench(root)
    own = (
        '[hosts.daint]\nnodes = "%s"\n[[reference]]\nfigure = "slope"\nhost = "daint"\nvalue = 1\n'
        'tolerance = "5%%"\n'
    )
    root.judge(CHECK + own % "no-such-node-*", "exec").is_clean()
    assert (
        root.judge(CHECK + own % os.uname().nodename, "exec")
        .only("fail", "reference", "slope")
        .host
        == "daint"
    )
