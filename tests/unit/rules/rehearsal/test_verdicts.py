from dataclasses import replace

from envcheck.core.facts.loading import EntryPoint, Probe
from envcheck.core.facts.rehearsal import FailedAttempt, Rehearsal, RehearsalRun, RehearsedImport
from envcheck.core.facts.target import Facts
from envcheck.matrix.hosts import with_hosts
from envcheck.model.basis import summarise_basis
from envcheck.rules.evaluation import evaluate
from tests.support.rules import assert_complains, assert_quiet, matrix_of

WORKS = RehearsedImport("import kernels", "kernels", Probe("ok"))
LACKS_A_MODULE = replace(
    WORKS, probe=Probe("exception", error="ModuleNotFoundError"), cause=FailedAttempt("module", "x")
)
H100 = RehearsalRun("H100", "sm_90", "580.65.06", hosts=("h",), drivers=("580.65.06",))
ON_H100 = 'hosts.h = {gpu = "H100", driver = "580.65.06"}\n'
ON_A100 = 'hosts.a = {gpu = "A100", driver = "580.65.06"}\n'


def judge(run, matrix=ON_H100, need="direct"):
    entry = EntryPoint("kernels", "import", "discovered", "/k.py", "kernels", probe=Probe("ok"))
    entries = (replace(entry, need=need),)
    facts = Facts(tier="exec", entry_points=entries, rehearsal=Rehearsal((run,)))
    return evaluate(facts, with_hosts(matrix_of(matrix)))


def summarise(findings):
    own = [finding for finding in findings if finding.rule == "rehearsal"]
    return [(finding.outcome.value, finding.subject, finding.host) for finding in own]


def test_a_missing_module_fails_only_what_the_job_needs():
    assert_quiet("rehearsal", judge(replace(H100, imports=(WORKS,))))

    broken = replace(H100, imports=(LACKS_A_MODULE,))
    assert assert_complains("rehearsal", judge(broken)).blocks()
    assert summarise(judge(broken, need="optional")) == [("warn", "kernels", None)]
    assert summarise(judge(broken, 'accelerator = "none"')) == []


def test_saved_facts_speak_only_for_the_hosts_that_were_rehearsed():
    broken = replace(H100, imports=(LACKS_A_MODULE,))
    not_rehearsed = ("skip", "hosts", None)
    assert summarise(judge(broken, ON_H100 + ON_A100)) == [("fail", "kernels", "h"), not_rehearsed]
    assert summarise(judge(broken, ON_A100)) == [("warn", "kernels", None), not_rehearsed]


def test_a_stand_in_that_cannot_be_loaded_says_why():
    finding = assert_complains("rehearsal", judge(replace(H100, failure="there is no /proc")))
    assert "there is no /proc" in finding.message
    assert not finding.blocks()


def test_the_kinds_of_evidence_are_told_apart():
    findings = judge(replace(H100, imports=(WORKS,)))
    assert summarise_basis(findings).endswith(
        "1 run without a GPU, 1 run with a pretended GPU, 0 run on a GPU"
    )
    assert [finding for finding in findings if finding.outcome == "skip" and finding.basis] == []
