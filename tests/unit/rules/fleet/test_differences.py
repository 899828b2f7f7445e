"""Many nodes in one report: ranges of names, folding, and the odd ones out."""

import json
import random
import re
from dataclasses import replace

import pytest

from envcheck.cli.main import main
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.target import Gap
from envcheck.core.redaction.logins import hide_login
from envcheck.matrix import Matrix
from envcheck.node_names import format_ranges
from envcheck.report.folding import make_sections
from envcheck.rules.fleet.differences import compare_nodes
from envcheck.run import pipeline
from envcheck.run.options import Options
from envcheck.targets.base import ignore_progress
from tests.support import fleet
from tests.support.fleet import node

A100 = {"model": "NVIDIA A100-SXM4-80GB", "gpus": 4, "rates": (200,), "driver": "535.54"}


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ([f"n{n}" for n in range(128, 0, -1) if n != 17], "n[1-16,18-128]"),
        (["n17", "login", "n"], "n17, login, n"),
        (["n", "n1", "n2"], "n, n[1-2]"),
        (["n098", "n099", "n100", "n7"], "n[7,098-100]"),
        (["r1n1.dc2", "r1n2.dc2", "r1n3.dc2", "r2n1.dc2"], "r1n[1-3].dc2, r2n1.dc2"),
        ([], ""),
    ],
)
def test_ranges(names, text):
    assert format_ranges(names) == text


def test_ranges_expand_to_the_very_names():
    for seed in range(200):
        chance = random.Random(seed)
        forms = ["n{}", "n{:03}", "r{1}n{0}", "gpu-{0:02}.dc{1}", "10.0.{1}.{0}", "login"]
        names = {
            chance.choice(forms).format(chance.randrange(120), chance.randrange(3))
            for _ in range(60)
        }
        back = []
        for word in format_ranges(names).split(", "):
            before, inside, after = re.split(r"[\[\]]", word) if "[" in word else (word, "", "")
            for first, _, last in (span.partition("-") for span in inside.split(",")):
                numbers = range(int(first), int(last or first) + 1) if first else [""]
                back += [f"{before}{str(number).zfill(len(first))}{after}" for number in numbers]
        assert sorted(back) == sorted(names)


def test_a_long_list_is_cut_and_counted():
    assert format_ranges([f"n{n}" for n in (1, 3, 4, 6, 7, 8, 10)], 2) == "n[1,3-4] and 4 more"


DIGEST = "@sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("docker://me:hunter22@registry.example/a:1", "docker://<hidden>@registry.example/a:1"),
        (f"me:hun/t@r22@registry.example/a:1{DIGEST}", f"<hidden>@registry.example/a:1{DIGEST}"),
        ("docker://token@registry.example/a", "docker://<hidden>@registry.example/a"),
        ("ssh://me:pw@n1", "ssh://<hidden>@n1"),
        *(
            (name, name)
            for name in (
                "ssh://me@n1:22",
                f"docker://r:5000/a:1{DIGEST}",
                f"a:1{DIGEST}",
                "./a:b@c",
            )
        ),
    ],
)
def test_logins_are_masked(name, shown):
    assert hide_login(name, name) == shown


def differences(*kinds):
    """Each kind is a count and the facts of such a node, numbered from n1."""
    facts = [each for count, each in kinds for _ in range(count)]
    found = compare_nodes({f"slurm://n{n}": each for n, each in enumerate(facts, 1)}, "slurm://gpu")
    assert all(each.fix for each in found if each.outcome.value == "warn")
    return {each.subject: (each.outcome.value, each.message) for each in found}


def with_nccl(facts, **changes):
    return replace(facts, components={**facts.components, "nccl": Component(**changes)})


USUAL = node(1, packages={"numpy": "2.1"})


@pytest.mark.parametrize(
    ("odd", "subject", "message"),
    [
        (
            node(2, packages={"numpy": "2.1"}, driver="535.54"),
            "driver",
            "driver 535.54, the other 127 have 550.54.15.",
        ),
        (
            node(2, packages={"numpy": "2.1"}, gpus=7),
            "gpu-count",
            "7 GPUs, the other 127 have 8 GPUs.",
        ),
        (
            node(2, packages={"numpy": "2.1"}, gpus=0),
            "gpu-model",
            "no GPU, the other 127 have NVIDIA H100 80GB HBM3.",
        ),
        (
            node(2, packages={"numpy": "2.1"}, rates=(400, 100)),
            "ports",
            "active ports 1 x 400 Gb/s and 1 x 100 Gb/s",
        ),
        (node(2, packages={"numpy": "1.26"}), "packages", "numpy 1.26, the other 127 have 2.1."),
        (node(2), "packages", "no numpy, the other 127 have 2.1."),
        (
            replace(USUAL, system=replace(USUAL.system, os="Rocky 9")),
            "os",
            "OS Rocky 9, the other 127 have Debian",
        ),
        (
            with_nccl(USUAL, installations=(Installation("/l", "2.18.1"),)),
            "nccl",
            "NCCL 2.18.1, the other 127 have",
        ),
        (
            replace(USUAL, env={"NCCL_IB_DISABLE": "1"}),
            "variables",
            'NCCL_IB_DISABLE "1", the other 127 have no',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_the_odd_one_out_is_named_once(odd, subject, message):
    ((named, (outcome, said)),) = differences((16, USUAL), (1, odd), (111, USUAL)).items()
    assert (named, outcome) == (subject, "warn")
    assert said.startswith(f"n17 has {message}")


@pytest.mark.parametrize(
    "other",
    [
        node(2, packages={"numpy": "2.1"}),
        replace(USUAL, env={"CUDA_VISIBLE_DEVICES": "1", "NCCL_HOSTID": "n2"}),
        replace(USUAL, gaps=(Gap("distributions", "/site", "denied"),), python=node(2).python),
        with_nccl(USUAL, unseen=("/opt: denied",)),
    ],
)
def test_what_is_a_nodes_own_or_was_not_seen_is_no_difference(other):
    assert list(differences((5, USUAL), (1, other))) == ["all"]


@pytest.mark.parametrize("few", [1, 8, 64])
def test_a_mixed_partition_is_shown_and_passes(few):
    found = differences((64, node(1)), (few, node(2, **A100)))
    assert {subject: outcome for subject, (outcome, _) in found.items()} == {
        "gpu-model": "pass",
        "driver": "pass",
    }


def test_nodes_that_are_built_smaller_or_larger_pass():
    found = differences(
        (24, node(1)), (8, node(2, gpus=4, rates=(400,))), (8, node(3, gpus=0, rates=(100,)))
    )
    assert {outcome for outcome, _ in found.values()} == {"pass"}
    assert differences((24, node(1)), (1, node(2, rates=(400,) * 8)))["ports"][0] == "pass"


def test_drift_is_found_within_each_kind_of_a_mixed_partition():
    found = differences(
        (4, node(1)), (3, node(2, **A100)), (1, node(3, **{**A100, "driver": "550.54.15"}))
    )
    assert found["driver"] == (
        "warn",
        "n8 has driver 550.54.15, the other 3 of that kind have 535.54.",
    )


def test_without_a_majority_both_sides_are_named():
    found = differences((1, node(1)), (1, node(2, driver="535.54")))
    assert found == {"driver": ("warn", "n2 has driver 535.54, n1 has 550.54.15.")}


def test_unrelated_images_are_never_compared(tmp_path):
    images = {
        n: replace(fleet.BASE, system=replace(fleet.BASE.system, kind="image", os=f"OS {n}"))
        for n in (1, 2)
    }
    report = pipeline.validate(
        fleet.as_files(tmp_path, images), Options(), Matrix(), ignore_progress
    )
    assert [found for found in report.findings if found.rule == "node-differs"] == []
    assert len(make_sections(report)) == 2


def crashing(facts, stderr):
    def failed(entry):
        error = f"OSError: no route from {facts.system.hostname} after {len(stderr) / 10} s"
        return replace(
            entry, probe=replace(entry.probe, result="exception", error=error, stderr=stderr)
        )

    return replace(
        facts, entry_points=tuple(failed(e) if e.name == "torch" else e for e in facts.entry_points)
    )


def test_host_names_times_and_figures_do_not_keep_nodes_apart(tmp_path):
    nodes = {n: crashing(node(n, ecc=int(n == 9)), "pid " * n) for n in range(1, 13)} | {
        3: None,
        4: None,
    }
    options = Options(matrix=[str(fleet.STORED.with_suffix(".toml"))])
    report = pipeline.validate(
        [fleet.as_one_file(tmp_path / "c.json", nodes)],
        options,
        options.load_matrix(),
        ignore_progress,
    )
    (section,) = make_sections(report)
    assert [(fold.name, fold.verdict) for fold in section.folds] == [
        ("slurm://n[1-2,5-8,10-12]", "fail"),
        ("slurm://n9", "fail"),
        ("slurm://n[3-4]", "error"),
    ]
    assert {
        found.rule: format_ranges(names) for found, names in section.shared if found.blocks()
    } == {
        "python-import": "slurm://n[1-2,5-12]",
        "reference": "slurm://n[1-2,5-12]",
        "gpu-state": "slurm://n9",
        "target-error": "slurm://n[3-4]",
    }


@pytest.mark.parametrize("in_files", [False, True])
def test_nodes_that_agree_fit_a_screen(tmp_path, capsys, in_files):
    nodes = {n: node(n) for n in range(1, 41)}
    names = (
        fleet.as_files(tmp_path, nodes)
        if in_files
        else [fleet.as_one_file(tmp_path / "c.json", nodes)]
    )
    assert main(["validate", *names, "--strict"]) == 0
    shown = capsys.readouterr().out
    assert "n[1-40]" in shown
    assert "40 nodes that agree" in shown
    assert len(shown.splitlines()) <= 24


def test_a_difference_is_shown_reported_and_waived(tmp_path, capsys):
    names = fleet.as_files(
        tmp_path, {n: node(n, driver="550.90" if n == 2 else "550.54") for n in range(1, 5)}
    )
    assert main(["validate", *names, "--strict", "--report-dir", str(tmp_path / "out")]) == 1
    said = "n2 has driver 550.90, the other 3 have 550.54."
    assert said in capsys.readouterr().out
    assert said in (tmp_path / "out/junit.xml").read_text()
    assert [
        target["name"]
        for target in json.loads((tmp_path / "out/report.json").read_text())["targets"]
    ] == names
    (tmp_path / "m.toml").write_text(
        'schema = 1\n[[waive]]\nrule = "node-differs"\nsubject = "driver"\nreason = "a"'
    )
    assert main(["validate", *names, "--strict", "--matrix", str(tmp_path / "m.toml")]) == 0


def test_the_same_cluster_on_two_days_stays_two_clusters(tmp_path):
    days = [
        fleet.as_one_file(tmp_path / d, {n: node(n, driver=d) for n in (1, 2)})
        for d in ("550.54", "550.90")
    ]
    report = pipeline.validate(days, Options(strict=True), Matrix(), ignore_progress)
    assert (len({target.name for target in report.targets}), report.verdict) == (4, "pass")
    assert [section.name for section in make_sections(report)] == ["slurm://gpu", "slurm://gpu (2)"]


def test_inspect_saves_every_node_and_names_those_that_are_down(tmp_path, capsys):
    path = fleet.as_one_file(tmp_path / "c.json", {1: node(1), 2: None, 3: node(3), 4: node(4)})
    assert main(["inspect", path, "--json", str(tmp_path / "again.json")]) == 3
    shown = capsys.readouterr()
    assert (
        shown.out.count("System"),
        "slurm://n[3-4]" in shown.out,
        "n2 is down" in shown.err,
    ) == (1, True, True)
    saved = json.loads((tmp_path / "again.json").read_text())["targets"]
    assert [(each["group"], each["tier"]) for each in saved] == [
        ("slurm://gpu", t) for t in ("gpu", None, "gpu", "gpu")
    ]
