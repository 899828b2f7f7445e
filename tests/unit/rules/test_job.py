"""The verdict on a job's start, and what an `unknown` about its needs does to the run."""

from dataclasses import replace

import pytest

from envcheck.core.facts.job import Job, StartProblem
from envcheck.core.facts.loading import EntryPoint, Probe
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Outcome
from envcheck.matrix import Matrix
from envcheck.rules.evaluation import evaluate
from tests.support.rules import assert_complains, assert_quiet, findings_of

JOB = Job(source="CMD", command=("python", "app.py"), main="/app/app.py")


def judge(*problems):
    return findings_of(["job-start"], Facts(job=replace(JOB, problems=problems)), Matrix())


def test_job_start():
    failure = assert_complains("job-start", judge(StartProblem("no-file", "/app/app.py")))
    assert (failure.subject, failure.paths) == ("/app/app.py", ("/app/app.py",))
    assert_quiet("job-start", judge())


def test_the_modules_of_one_venv_are_one_finding():
    site = "/venv/lib/python3.12/site-packages"
    problems = [StartProblem("no-module", name, near=(f"{site}/{name}",)) for name in "ab"]
    (failure,) = judge(*problems)
    assert failure.subjects == ("a", "b")


def test_an_unknown_blocks_only_if_the_user_asked():
    entry = EntryPoint("hooked", "import", "declared", package="hooked", unknown="a .pth file")
    facts = Facts(entry_points=(entry,), job=replace(JOB, imports=("hooked",)))

    for matrix in (Matrix(), Matrix(imports=("hooked",))):
        (unknown,) = [finding for finding in evaluate(facts, matrix) if finding.subject == "hooked"]
        assert (unknown.outcome, unknown.blocks()) == (Outcome.UNKNOWN, bool(matrix.imports))


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        ("KeyError: 'DISPLAY'", Outcome.UNKNOWN),
        ("OSError: Could not find kaggle.json. Or use the environment method.", Outcome.UNKNOWN),
        ("AppRegistryNotReady: Apps aren't loaded yet.", Outcome.UNKNOWN),
        (
            "URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
            Outcome.UNKNOWN,
        ),
        ("ImportError: cannot import name 'get_token' from 'hub'", Outcome.FAIL),
        ("AttributeError: module 'numpy' has no attribute 'float'", Outcome.FAIL),
    ],
)
def test_an_import_that_may_only_lack_what_the_job_sets_up(error, outcome):
    entry = EntryPoint(
        "sdk", "import", "declared", "/sdk.py", probe=Probe("exception", error=error)
    )
    facts = Facts(tier="exec", entry_points=(entry,), job=replace(JOB, imports=("sdk",)))

    (followed,) = findings_of(["python-import"], facts, Matrix())
    (declared,) = findings_of(["python-import"], facts, Matrix(imports=("sdk",)))
    assert (followed.outcome, declared.outcome) == (outcome, Outcome.FAIL)
