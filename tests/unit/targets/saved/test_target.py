"""Saved facts as a target."""

import json
import os
import random
import threading
from dataclasses import replace

import pytest

from envcheck.cli.main import main
from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Finding, Outcome
from envcheck.errors import TargetError, UsageError
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate
from envcheck.rules.multinode import allreduce
from envcheck.run import pipeline
from envcheck.run.options import Options
from envcheck.targets.base import ignore_progress
from tests.support import fleet
from tests.support.records import places
from tests.support.saved import MATRIX
from tests.support.saved import judge as judge
from tests.support.saved import stored as stored


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return (
        len(old) == len(new) and all(map(is_within, old, new))
        if isinstance(old, list)
        else old == new
    )


def test_a_report_of_the_first_format_opens_whole(stored, judge):
    """The stored file is never written again. If this fails, the format has been broken."""
    now = judge(stored, MATRIX.read_text()).report.to_json()
    assert is_within(stored["targets"][0]["facts"], now["targets"][0]["facts"])
    then, again = (
        {(f["rule"], f["subject"], f["outcome"]) for f in each["findings"]}
        for each in (stored, now)
    )
    assert then <= again
    assert (now["verdict"], now["targets"][0]["origin"]) == ("fail", "root")


@pytest.mark.parametrize(
    ("matrix", "rule", "subject"),
    [
        ('imports = ["json"]', "python-import", "json"),
        ('commands = ["ls"]', "command", "ls"),
        ("[env]\nUNASKED = false", "environment-variable", "UNASKED"),
        ('[[check]]\nname = "new"\nrun = ["true"]', "check", "new"),
        (
            '[[check]]\nname = "speed"\nrun = ["echo", "speed 42"]\nforbid = ["42"]',
            "check",
            "speed",
        ),
    ],
)
def test_what_was_not_gathered_is_unknown_and_fails(stored, judge, matrix, rule, subject):
    assert judge(stored, matrix).only("unknown", rule, subject).blocks()


def test_the_figure_of_a_changed_check_is_not_used(stored, judge):
    matrix = MATRIX.read_text().replace("value = 50", "value = 42")
    judge(stored, matrix).is_clean()
    verdict = judge(stored, matrix.replace("speed 42", "speed 1"))
    assert {(f.rule, f.outcome.value) for f in verdict.complaints} == {
        ("check", "unknown"),
        ("reference", "unknown"),
    }


@pytest.mark.parametrize("option", ["--env=A=b", "--python=/usr/bin/python3"])
def test_options_that_cannot_apply_are_refused(option, capsys):
    assert main(["validate", str(fleet.STORED), "/no/such/root", option]) == 2
    assert f"{option.partition('=')[0]} cannot change saved facts" in capsys.readouterr().err


def changed(path, value):
    data = place = json.loads(fleet.STORED.read_text())
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return data


FACTS = ("targets", 0, "facts")


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b"", "truncated at line 1, column 1"),
        (fleet.STORED.read_bytes()[:5000], "truncated at line 1, column"),
        (b'{"a": "\xff"}', "damaged"),
        (b"[" * 100_000, "damaged"),
        ([], "neither a report"),
        ({"schema": 1}, "neither a report"),
        ({"schema": 1, "tier": "exec"}, "lacks system, env"),
        (changed(["schema"], 2), "the report has schema 2"),
        (changed(["schema"], True), "no valid `schema`"),
        (changed(["targets"], []), "`targets` should be a list of one"),
        (changed(["targets", 0, "name"], 1), "targets[0].name should be str"),
        (changed(["findings", 1, "outcome"], "fine"), "findings[1].outcome"),
        (changed(FACTS, {}), "targets[0].facts has no valid `schema`"),
        (changed(FACTS, None), "could not be inspected when the facts were saved"),
        (changed([*FACTS, "schema"], 2), "targets[0].facts has schema 2"),
        (changed([*FACTS, "tier"], "deep"), "targets[0].facts.tier is 'deep'"),
        (changed([*FACTS, "system", "os"], 12), "targets[0].facts.system.os should be str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_exits_3_and_names_the_part(judge, saved, words):
    report = judge(saved).report
    assert report.exit_status == 3
    assert [
        words in found.message and "saved.json" in found.message for found in report.findings
    ] == [True]


def test_edited_facts_never_give_a_traceback(tmp_path, capsys):
    text, statuses = fleet.STORED.read_text(), set()
    for seed in range(30):
        chance, data = random.Random(seed), json.loads(text)
        for container, key in chance.sample(list(places(data["targets"][0]["facts"])), 25):
            container[key] = {str: chance.choice(["", "x"]), int: -1}.get(
                type(container[key]), container[key]
            )
        (tmp_path / "f.json").write_text(json.dumps(data))
        statuses.add(main(["validate", str(tmp_path / "f.json"), "-v", "--matrix", str(MATRIX)]))
        statuses.add(main(["inspect", str(tmp_path / "f.json"), "-v"]))
    assert statuses == {0, 1, 3}


def test_a_later_release_may_add_fields_and_components(stored, judge):
    facts = stored["targets"][0]["facts"]
    facts["later"], facts["components"]["later"] = 1, facts["components"]["nccl"]
    judge(stored).is_clean()


def test_one_damaged_node_does_not_hide_the_others(tmp_path):
    data = json.loads(
        (
            tmp_path / fleet.as_one_file(tmp_path / "c", {1: fleet.node(1), 2: fleet.node(2)})
        ).read_text()
    )
    data["targets"][0]["facts"]["gaps"] = 1
    (tmp_path / "c").write_text(json.dumps(data))
    report = pipeline.validate([str(tmp_path / "c")], Options(), Matrix(), ignore_progress)
    assert [(t.name, report.verdict_of(t)) for t in report.targets] == [
        ("slurm://n1", "error"),
        ("slurm://n2", "pass"),
    ]


def test_a_node_that_was_down_reads_the_same_however_often_it_is_saved(tmp_path):
    path = fleet.as_one_file(tmp_path / "c", {1: fleet.node(1), 2: None})
    first = pipeline.validate([path], Options(), Matrix(), ignore_progress)
    (tmp_path / "c").write_text(json.dumps(first.to_json()))
    assert (
        pipeline.validate([path], Options(), Matrix(), ignore_progress).targets[1].error
        == first.targets[1].error
    )


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(
        target=(tmp_path / "pipe").write_bytes, args=[fleet.STORED.read_bytes()], daemon=True
    ).start()
    assert main(["validate", str(tmp_path / "pipe"), "-q"]) == 0


def test_what_was_found_across_the_nodes_stays_and_is_waived_anew(tmp_path):
    data = json.loads(
        (
            tmp_path / fleet.as_one_file(tmp_path / "c", {1: fleet.node(1), 2: fleet.node(2)})
        ).read_text()
    )
    failure = Finding(
        "job-allreduce", "nodes", Outcome.FAIL, "It hung.", (), "Mend it.", target="slurm://gpu"
    )
    data["findings"] = [{**vars(failure), "evidence": []}]

    def outcomes(saved, matrix):
        (tmp_path / "c").write_text(json.dumps(saved))
        (tmp_path / "m.toml").write_text(f"schema = 1\n{matrix}")
        options = Options(matrix=[str(tmp_path / "m.toml")])
        report = pipeline.validate(
            [str(tmp_path / "c")], options, options.load_matrix(), ignore_progress
        )
        return report, [
            f.outcome.value for f in report.findings_about("slurm://gpu") if f.rule == failure.rule
        ]

    waiver = '[[waive]]\nrule = "job-allreduce"\nreason = "known"'
    assert outcomes(data, "")[1] == ["fail"]
    waived, said = outcomes(data, waiver)
    assert said == outcomes(waived.to_json(), waiver)[1] == ["waived"]
    assert outcomes(waived.to_json(), "")[0].exit_status == 1
    assert outcomes(data, f"[job]\ntogether = true\n{waiver}")[0].exit_status == 0
    untried = outcomes({**data, "findings": []}, "[job]\ntogether = true")[0]
    assert [(f.target, f.rule, f.subject) for f in untried.findings if f.blocks()] == [
        ("slurm://gpu", "saved-facts", "job")
    ]


def test_hosts_that_were_saved_apart_do_not_pass_as_one_job(tmp_path):
    data = json.loads(
        (
            tmp_path / fleet.as_one_file(tmp_path / "c", {1: fleet.node(1), 2: fleet.node(2)})
        ).read_text()
    )
    (apart,) = allreduce.report_not_one_job(Matrix(commands=("mpirun",)))
    (tmp_path / "c").write_text(
        json.dumps({**data, "findings": [{**vars(apart), "target": "n1 and n2"}]})
    )
    report = pipeline.validate(
        [str(tmp_path / "c")], Options(), Matrix(job={"together": True}), ignore_progress
    )
    assert [(f.rule, f.subject) for f in report.findings if f.blocks()] == [("saved-facts", "job")]


@pytest.mark.parametrize(("version", "outcome"), [("0.28.1", "pass"), ("0.27.0", "fail")])
def test_a_saved_cluster_is_held_to_one_build_once_it_is_declared_a_job(tmp_path, version, outcome):
    def holding(number, version):
        facts = fleet.node(number)
        horovod = Component((Installation("/horovod", version),))
        return replace(facts, components={**facts.components, "horovod": horovod})

    path = tmp_path / "c"
    fleet.as_one_file(path, {1: holding(1, "0.28.1"), 2: holding(2, version)})
    worked = Finding("job-allreduce", "mpi", Outcome.PASS, "It worked.", target="slurm://gpu")
    path.write_text(json.dumps({**json.loads(path.read_text()), "findings": [vars(worked)]}))
    report = pipeline.validate(
        [str(path)], Options(), Matrix(job={"together": True}), ignore_progress
    )
    judged = [
        f
        for f in report.findings_about("slurm://gpu")
        if (f.rule, f.subject) == ("job-builds", "horovod")
    ]
    assert [f.outcome.value for f in judged] == [outcome]


def test_one_target_of_many_is_named_after_a_hash_sign(tmp_path):
    path = fleet.as_one_file(tmp_path / "c.json", {1: fleet.node(1), 2: fleet.node(2), 3: None})

    def inspect(name):
        return pipeline.inspect(name, Options(), Matrix(), ignore_progress)

    assert inspect(f"{path}#n2").facts.system.hostname == "n2.cluster.example"
    with pytest.raises(
        UsageError, match=r"3 targets \(slurm://n\[1-3\]\). Name one, such as .*c.json#slurm://n1"
    ):
        inspect(path)
    with pytest.raises(TargetError, match=r"no targets called 'n4'. It contains slurm://n\[1-3\]"):
        inspect(f"{path}#n4")
    with pytest.raises(TargetError, match="n3 is down"):
        inspect(f"{path}#n3")


@pytest.mark.parametrize(
    "words", [["validate", "--report-dir", "."], ["inspect", "--json", "./report.json"]]
)
def test_a_report_does_not_replace_the_facts_that_it_is_about(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.json").write_bytes(fleet.STORED.read_bytes())
    assert main([*words, "report.json#root"]) == 2
    assert "would replace" in capsys.readouterr().err
    assert (tmp_path / "report.json").read_bytes() == fleet.STORED.read_bytes()


def test_what_saved_facts_lack_is_reported_in_the_same_order_on_every_run():
    names = tuple("abcdefgh")
    findings = evaluate(Facts(), Matrix(imports=names, commands=names))
    for rule in ("python-import", "command"):
        assert tuple(found.subject for found in findings if found.rule == rule) == names
