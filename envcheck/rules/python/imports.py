"""The verdict on each import, where no other rule has named the cause."""

import re
from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.facts.loading import EntryPoint, Obstacle, Probe
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.model.case import Case
from envcheck.model.one_process import get_one_process
from envcheck.model.unmet_requirements import find_unmet_below
from envcheck.model.wording import format_count, format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import PYTHON_VARIABLES, failures_rest_on
from envcheck.rules.fixes.dockerfile import Fix
from envcheck.rules.fixes.paths import advise_on_absent_module, advise_using_site, find_other_site
from envcheck.rules.fixes.pip import name_installer, warn_of_cuda
from envcheck.rules.job.setup import may_lack_job_setup
from envcheck.rules.loader.fault_findings import explains_import
from envcheck.rules.loader.faults import find_faults
from envcheck.rules.python.entry_points import find_obstacle, report_not_gathered, report_obstacle
from envcheck.rules.python.exits import has_own_unclean_exit, report_unclean_exit
from envcheck.rules.python.probes import describe_failure, frame_lines, report_slow, stderr_lines
from envcheck.rules.python.suspects import add_suspects

_MAX_ERROR_LINES = 8
_GPU_WORD = re.compile("gpu|cuda|nvidia|nvml|rocm|driver|device", re.IGNORECASE)


@rule(
    "python-import",
    explained_by=[Tag.LOADING, Tag.INSTALLATION, "numpy-abi", "amdsmi-binding"],
    tags=[Tag.IMPORTS],
    rests_on=failures_rest_on(*PYTHON_VARIABLES),
)
def python_import(case: Case, causes: Causes) -> Iterator[Finding]:
    """A module cannot be imported.

    Cause: It is not installed for the job's Python, or only as a file that this Python cannot
    import. Or importing it raises an exception, crashes, exits or hangs, or its process crashes or
    fails at exit. The job's imports share a process, and any other has one of its own. An import
    that stops only because there is no GPU driver is checked from its files, unless `accelerator`
    is "none". A package that was merely discovered warns, unless it stands for the job and lacks a
    module or a requirement. An import that is still loading at `--timeout`, or waiting for a CPU,
    is `unknown`, and stops the run where a hang would.

    Fix: The finding gives the error and the line that was running. Where the cause is a library or
    a requirement, that rule reports it instead.
    """
    # Imports that fail in the same way share a finding.
    failures: dict[tuple[object, ...], list[EntryPoint]] = {}

    for entry in case.entries_of_kind("import"):
        obstacle = find_obstacle(case, entry)
        failed = case.failed_probe(entry)

        if obstacle is not None:
            yield report_obstacle(case, obstacle)
        elif _works_alone(case, entry):
            continue  # one-process reports it
        elif _is_not_installed(entry):
            if not _is_stdlib_reported_missing(case):
                yield _report_not_installed(case, entry)
        elif has_own_unclean_exit(case, entry):
            yield report_unclean_exit(case, entry)
        elif entry.probe is not None and entry.probe.result == "slow":
            yield report_slow(entry.name, entry.label, entry.probe, blocks=case.relies_on(entry))
        elif causes.reports_entry_point(entry.label) or _is_a_consequence(case, entry):
            continue
        elif failed is None:
            yield _report_no_failure(case, entry)
        else:
            waivers = case.matrix.find_waivers("python-import", entry.name)
            key = (waivers, failed.result, failed.error, failed.frames[-1:])
            failures.setdefault(key, []).append(entry)

    for group in failures.values():
        yield _report_failure(case, group)

    yield from report_not_gathered(case, "import", case.declared_imports)


def _is_not_installed(entry: EntryPoint) -> bool:
    probe = entry.probe

    # A framework's name may import as a namespace package, so there the files decide.
    if probe is None or (probe.result == "ok" and entry.name in BY_MODULE):
        return entry.path is None and not entry.unknown

    return f"{entry.name}.".startswith(f"{probe.missing_module}.")


def _works_alone(case: Case, entry: EntryPoint) -> bool:
    """Return whether an import goes wrong only after the job's earlier imports."""
    conflict = get_one_process(case).conflict
    return conflict is not None and conflict.module == entry.name and conflict.probe.result != "ok"


def _is_stdlib_reported_missing(case: Case) -> bool:
    """Return whether python-interpreter fails, unwaived, because there is no standard library."""
    if case.matrix.find_waivers("python-interpreter", "python"):
        return False
    return any(fault.problem.obstacle is Obstacle.NO_STDLIB for fault in find_faults(case))


def _is_a_consequence(case: Case, entry: EntryPoint) -> bool:
    """Return whether an import stops at an earlier import's obstacle, or at a driver file.

    The host replaces the driver's files.
    """
    candidates = [
        fault for fault in find_faults(case) if fault.rule in ("python-import", "driver-files")
    ]
    return any(explains_import(case, fault, entry) for fault in candidates)


def _report_not_installed(case: Case, entry: EntryPoint) -> Finding:
    python = case.facts.python
    evidence = [file_line("found", path) for path in entry.near]

    if python is None:
        absence = f"{entry.name} cannot be imported: no Python is on PATH"
    else:
        absence = f"{entry.name} is not installed for {python.path} (Python {python.version})"
        evidence.append(line("sys.path", format_list(python.sys_path, most=8)))

    fix = _advise_on_import(case, entry)
    if case.facts.unapplied and entry.near:
        message = (
            f"{absence}, but the ENTRYPOINT, which was not applied, "
            "may activate the copy that was found."
        )
        return finding(
            entry.name, Outcome.UNKNOWN, message, evidence=evidence, fix=fix.text, declared=True
        )

    message = f"{absence}.{case.matrix.note_for(entry.name)}"
    return finding(
        entry.name,
        Outcome.FAIL,
        message,
        evidence,
        fix=fix.text,
        repair=fix.lines,
        variables=["PATH"],
    )


def _advise_on_import(case: Case, entry: EntryPoint) -> Fix:
    if any(other.name == entry.package and other.path for other in case.entry_points):
        return Fix(f"Install a release of {entry.package} that has it, or change the import.")

    site = find_other_site(case, entry.near)
    if site is not None:
        return advise_using_site(case, site)
    if case.facts.python is None:
        text = "Put the job's Python on PATH, or specify it with --python."
        return advise_on_absent_module(case, otherwise=text)

    text = f"Install it with {name_installer(case)}.{warn_of_cuda(case, [entry.package])}"
    if entry.near:
        text += (
            " Or, if the job runs the Python that has it, put that one first on PATH or "
            "specify it with --python."
        )
    return advise_on_absent_module(case, otherwise=text)


def _report_no_failure(case: Case, entry: EntryPoint) -> Finding:
    """Return the verdict on an import that worked, was not run, or stopped at the GPU driver."""
    probe = entry.probe
    if probe is not None and probe.result == "ok":
        return finding(entry.name, Outcome.PASS, f"{entry.label} works.")
    if entry.unknown:
        return _report_unjudged(case, entry)

    if entry.libraries:
        state = f"its {format_count(len(entry.libraries), 'library resolves', 'libraries resolve')}"
    else:
        state = "it is installed"

    if probe is None:
        return finding(entry.name, Outcome.PASS, f"{entry.name} was not imported; {state}.")

    return finding(
        subject=entry.name,
        outcome=Outcome.SKIP,
        message=(
            f"{entry.label} stops because there is no GPU driver, so it was checked from its "
            f"files: {state}."
        ),
        evidence=[line("error", probe.error)],
        fix="To run it, use a node with a GPU.",
    )


def _report_unjudged(case: Case, entry: EntryPoint) -> Finding:
    if entry.probe is None:
        fix = "Run with --tier exec, which actually runs it."
    else:
        fix = "Run envcheck on a node with a GPU."

    message = f"{entry.label} could not be checked from its files: {entry.unknown}."
    return finding(entry.name, Outcome.UNKNOWN, message, fix=fix, declared=case.declares(entry))


def _is_incomplete(case: Case, entry: EntryPoint, probe: Probe) -> bool:
    """Return whether a package that stands for the job lacks a module or a requirement.

    Any other error of a package that nobody named may only mean that there is no GPU.
    """
    if entry.need != "direct":
        return False
    if probe.missing_module:
        return True

    is_refusal = probe.error.startswith("ImportError") and not _GPU_WORD.search(probe.error)
    return is_refusal and bool(find_unmet_below(case, entry.package))


def _report_failure(case: Case, group: list[EntryPoint]) -> Finding:
    """Return one finding for imports that fail alike, under the first that the job relies on."""
    entry = next(filter(case.relies_on, group), group[0])
    probe = entry.probe
    assert probe is not None

    behavior, fix = describe_failure(case, entry, probe)

    # The error's first line is in the message.
    error_lines = probe.error.splitlines()[1:_MAX_ERROR_LINES]
    evidence = frame_lines(probe.frames)
    evidence += [line("error", text) for text in error_lines if text.strip()]
    evidence += stderr_lines(probe)

    others = [other.label for other in group if other is not entry]
    if others:
        evidence.append(line("affects", format_list(others, most=5)))

    is_incomplete = any(_is_incomplete(case, other, probe) for other in group)
    outcome = Outcome.FAIL if case.relies_on(entry) or is_incomplete else Outcome.WARN
    if outcome is Outcome.FAIL and all(may_lack_job_setup(case, other) for other in group):
        outcome = Outcome.UNKNOWN
        fix = Fix(
            "It may only lack a secret, a setting, a patch or the network that the job has. Give "
            "that with --env, or list the module under `imports` to require that it works without."
        )

    failure = finding(
        subject=entry.name,
        outcome=outcome,
        message=f"{entry.label} {behavior}{case.matrix.note_for(entry.name)}",
        evidence=evidence,
        fix=fix.text,
        repair=fix.lines,
    )
    return add_suspects(case, failure, entry.package)
