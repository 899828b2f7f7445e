"""Adds what the rehearsals show to the findings of the other rules.

This depends on what those found, so `evaluate` calls it after them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from envcheck.core.facts.rehearsal import RehearsalRun
from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.python.variants import find_gpu_tag
from envcheck.model import rule_names
from envcheck.model.case import Case
from envcheck.model.rehearsal import describe_gpu, is_meant_for_nvidia, list_hosts_of, list_runs
from envcheck.model.wording import base_name, format_count, format_list
from envcheck.rules.engine.define import define_rule_without_check, finding
from envcheck.rules.engine.tags import Tag
from envcheck.rules.rehearsal.failures import report_failures

REHEARSAL = define_rule_without_check(
    rule_names.REHEARSAL,
    """An import fails once it sees a GPU, or could not be rehearsed.

    Cause: Many packages choose their real code only when there is a GPU. At tier `exec` with none,
    the imports run once more while a stand-in answers the driver's queries for each kind of host.
    A missing module or program, a build that the package lacks, and a framework's own refusal of a
    library fail. A library that does not load is reported by the rule for its cause. Any other
    error, a crash or a hang may only mean that a real GPU is needed, and is an `unknown` that does
    not fail the run.

    Fix: Install what the finding names. `--no-rehearsal` turns the rehearsal off.
    """,
    tags=[Tag.BACKGROUND],
)

# It returns the findings of the loader's rules.
JudgeLoading = Callable[[Case], list[Finding]]

_COMPLAINTS = (Outcome.FAIL, Outcome.WARN)


def add_rehearsal(case: Case, findings: list[Finding], judge: JudgeLoading) -> list[Finding]:
    """Return the findings with the rehearsals'. Those replace any milder one of the same cause."""
    runs = list_runs(case)
    by_run = [_judge_run(case, run, findings, judge) for run in runs]

    added = list(_share_out(case, runs, by_run))
    for run, complaints in zip(runs, by_run, strict=True):
        added += _describe_run(case, run, complaints, findings)
    added += _report_not_rehearsed(case)

    for_all_hosts = [new for new in added if new.host is None]
    kept = [old for old in findings if not any(_share_cause(old, new) for new in for_all_hosts)]
    return [*kept, *_name_apart(added)]


def _judge_run(
    case: Case, run: RehearsalRun, known: list[Finding], judge: JudgeLoading
) -> list[Finding]:
    loading = _judge_traced_loads(case, run, judge)

    traced = []
    for new in loading:
        is_known = any(
            _share_cause(old, new) and old.outcome.rank <= new.outcome.rank for old in known
        )
        if new.outcome in _COMPLAINTS and not is_known:
            traced.append(new)

    own = report_failures(case, run, [*known, *loading])
    complaints = [*traced, *(replace(new, rule=REHEARSAL.name) for new in own)]
    return [_soften_if_for_another_gpu(case, run, new) for new in complaints]


def _judge_traced_loads(case: Case, run: RehearsalRun, judge: JudgeLoading) -> list[Finding]:
    """Return what the loader's rules say of the entry points as a run has shown them."""
    if not run.traced:
        return []

    entries = {entry.label: entry for entry in (*case.facts.entry_points, *run.traced)}
    facts = replace(case.facts, entry_points=tuple(entries.values()))
    return judge(replace(case, facts=facts))


def _soften_if_for_another_gpu(case: Case, run: RehearsalRun, new: Finding) -> Finding:
    """Return a failure as a warning, if it may be that of a GPU which the job never meets."""
    if new.outcome is not Outcome.FAIL or list_hosts_of(case, run):
        return new
    if case.matrix.hosts or any(map(find_gpu_tag, new.paths)):
        return replace(new, outcome=Outcome.WARN)
    return new


def _share_out(
    case: Case, runs: Sequence[RehearsalRun], by_run: list[list[Finding]]
) -> Iterator[Finding]:
    """Yield each complaint once if it holds on every host, and else once for each that it does."""
    alike: dict[tuple[object, ...], list[tuple[RehearsalRun, Finding]]] = {}
    for run, complaints in zip(runs, by_run, strict=True):
        for new in complaints:
            cause = "" if new.outcome is Outcome.UNKNOWN else new.message
            alike.setdefault((new.rule, new.subject, new.outcome, cause), []).append((run, new))

    for group in alike.values():
        on_hosts = {
            host.name: _mark(new, [run]) for run, new in group for host in list_hosts_of(case, run)
        }
        first = _mark(group[0][1], [run for run, _ in group])

        if first.outcome is Outcome.UNKNOWN or len(on_hosts) in (0, len(case.matrix.hosts)):
            yield first
        else:
            yield from (replace(new, host=name) for name, new in on_hosts.items())


def _mark(new: Finding, runs: list[RehearsalRun]) -> Finding:
    seen_on = line("as on", format_list([describe_gpu(run) for run in runs]))
    return replace(new, details=(*new.details, seen_on), basis="rehearsal")


def _describe_run(
    case: Case, run: RehearsalRun, complaints: list[Finding], known: list[Finding]
) -> Iterator[Finding]:
    if run.failure:
        return

    worked = [item for item in run.imports if item.probe.result == "ok"]
    loaded = [path for path, error in run.extensions.items() if not error]
    if len(worked) == len(run.imports) and not complaints:
        evidence = [line("loads", path) for path in loaded]
        for item in worked:
            for question, answer in item.probe.answers.items():
                first_line = answer.partition("\n")[0]
                evidence.append(line("says", f"{item.module}: {question} = {first_line}"))

        counts = (
            f"{format_count(len(worked), 'import')} and {format_count(len(loaded), 'extension')}"
        )
        message = f"Rehearsed as on {describe_gpu(run)}: {counts} load."
        passed = finding(describe_gpu(run), Outcome.PASS, message, evidence=evidence)
        yield replace(passed, rule=REHEARSAL.name, basis="rehearsal")

    # Those with a problem have been judged from their files.
    judged = {entry.path for entry in (*case.entry_points, *run.traced) if entry.problems}
    left = {path: error for path, error in run.extensions.items() if error and path not in judged}
    if left and not any(item.outcome is Outcome.FAIL for item in (*known, *complaints)):
        names = format_list([base_name(path) for path in left])
        yield _make(
            subject="extensions",
            outcome=Outcome.SKIP,
            message=f"The rehearsal could not load {names} apart from the code that uses it.",
            evidence=[f"{path}: {error}" for path, error in left.items()],
            fix="To require one, add the module that loads it to `imports`.",
        )


def _report_not_rehearsed(case: Case) -> Iterator[Finding]:
    rehearsal = case.facts.rehearsal
    if rehearsal is None or not is_meant_for_nvidia(case):
        return

    if rehearsal.not_run:
        message = f"What the job does once it sees a GPU was not rehearsed: {rehearsal.not_run}."
        fix = "Check the image itself, with its GPUs visible and without --no-rehearsal."
        yield _make("job", Outcome.SKIP, message, fix=fix)
        return

    failure = next((run.failure for run in rehearsal.runs if run.failure), "")
    if failure:
        message = f"The stand-in for the driver cannot be loaded in this target: {failure}."
        fix = "Run with --tier gpu on a machine that has one, or with --no-rehearsal."
        yield _make("stand-in", Outcome.UNKNOWN, message, fix=fix)

    covered = {host.name for run in rehearsal.runs for host in list_hosts_of(case, run)}
    others = [host.name for host in case.hosts("cuda") if host.stack and host.name not in covered]
    if others:
        message = f"These facts hold no rehearsal for {format_list(others)}."
        yield _make("hosts", Outcome.SKIP, message, fix="Judge the image itself with these hosts.")


def _make(
    subject: str, outcome: Outcome, message: str, fix: str, evidence: Sequence[str] = ()
) -> Finding:
    details = [line("error", text) for text in evidence]
    return replace(finding(subject, outcome, message, details, fix), rule=REHEARSAL.name)


def _share_cause(old: Finding, new: Finding) -> bool:
    is_same_rule = old.rule == new.rule and old.host is None
    return is_same_rule and not set(old.plain_subjects).isdisjoint(new.plain_subjects)


def _name_apart(findings: list[Finding]) -> list[Finding]:
    """Return the worst of the findings that share a name, since a report tells them by that."""
    by_name: dict[tuple[object, ...], Finding] = {}
    for new in sorted(findings, key=lambda new: new.outcome.rank):
        by_name.setdefault((new.rule, new.subject, new.host), new)
    return list(by_name.values())
