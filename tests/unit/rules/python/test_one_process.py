"""The rules about the process that the job's imports share."""

from envcheck.core.facts.loading import EntryPoint, Probe, UncleanExit
from envcheck.core.facts.one_process import Conflict, OneProcess, TlsOverflow
from envcheck.core.facts.python import Python
from envcheck.core.facts.target import Facts
from envcheck.core.findings import Outcome
from tests.support.rules import assert_complains, assert_quiet, findings_of, matrix_of

BOTH = 'imports = ["first", "second"]'
RULES = ["static-tls", "one-process", "python-import"]
OK = Probe("ok")
OVERFLOW = TlsOverflow(
    module="second", library="/lib/libgomp.so.1", size=136, reserve=1664, holders={"/lib/a": 1600}
)


def judge(matrix=BOTH, *, probe=OK, origin="declared", conflict=None, overflows=()):
    process = OneProcess(("first", "second"), ended_well=conflict is None, conflict=conflict)
    python = Python("/bin/python", "3.11", one_process=process, tls_overflows=overflows)
    entries = (
        EntryPoint("first", "import", origin, path="/site/first.py", probe=OK),
        EntryPoint("second", "import", origin, path="/site/second.py", probe=probe),
    )
    facts = Facts(tier="exec", python=python, entry_points=entries)
    return findings_of(RULES, facts, matrix_of(matrix))


def complaints(findings):
    return [(found.rule, found.outcome) for found in findings if found.outcome is not Outcome.PASS]


def test_a_conflict_is_one_finding_that_names_both_imports():
    crash = Probe("crash", error="SIGSEGV")
    conflict = Conflict("second", crash, "first", works_reversed=True, after=("first",))
    findings = judge(probe=crash, conflict=conflict)

    found = assert_complains("one-process", findings)
    assert "after import first it crashes with SIGSEGV" in found.message
    assert "Import second before first" in found.fix
    assert "-c 'import first, second'" in found.fix
    assert complaints(findings) == [("one-process", Outcome.FAIL)]

    assert_quiet("one-process", judge())


def test_a_shared_process_that_only_hangs_at_exit_warns():
    probe = Probe("ok", unclean_exit=UncleanExit("hang", "still running after 10 s"))
    assert complaints(judge(conflict=Conflict("second", probe))) == [("one-process", Outcome.WARN)]


def test_running_out_of_time_together_is_unknown_and_stops_the_run():
    slow = Probe("slow", error="it was still loading after 120 s")
    findings = judge(probe=slow, conflict=Conflict("second", slow))

    assert complaints(findings) == [("one-process", Outcome.UNKNOWN)]
    assert assert_complains("one-process", findings).blocks()


def test_static_tls_explains_the_conflict_and_the_import():
    error = Probe("exception", error="ImportError: cannot allocate memory in static TLS block")
    findings = judge(
        probe=error, conflict=Conflict("second", error, "first"), overflows=(OVERFLOW,)
    )

    assert "LD_PRELOAD=/lib/libgomp.so.1" in assert_complains("static-tls", findings).fix
    assert complaints(findings) == [("static-tls", Outcome.FAIL)]

    assert_quiet("static-tls", judge())


def test_static_tls_only_warns_of_a_package_that_was_merely_discovered():
    findings = judge("", probe=None, origin="discovered", overflows=(OVERFLOW,))
    assert complaints(findings) == [("static-tls", Outcome.WARN)]
