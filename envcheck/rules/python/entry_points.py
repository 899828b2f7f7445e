"""The verdict on each import, extension and command, where no other rule has named the cause."""

from collections.abc import Iterator

from envcheck.core.engine import Causes
from envcheck.core.facts.loading import EntryPoint, Obstacle, Probe
from envcheck.core.facts.python import BY_FRAMEWORK
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.model.case import Case
from envcheck.model.wording import count, frame_lines, listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.uncertain_env import PYTHON_VARIABLES, failures_rest_on
from envcheck.rules.loader.fault_findings import explains_import, link_to_faults
from envcheck.rules.loader.faults import Fault, faults, is_absent
from envcheck.rules.loader.obstacles import advise_on_stdlib_variable, describe_obstacle
from envcheck.rules.python.exits import has_own_unclean_exit, report_unclean_exit

_CRASHES = {
    "SIGILL": "Install a build for this CPU: this one uses instructions that the CPU, or its emulator, lacks.",
    "SIGKILL": "Give the container more memory: the kernel ends a process this way when it runs out.",
    "SIGBUS": "Reinstall the package: this is how a library file that is cut short shows. A full /dev/shm does too.",
}
_RUN_IT = "Run with --tier exec, which tries it."


@rule(
    "python-import",
    explained_by=[Tag.LOADING, Tag.INSTALLATION, "numpy-abi", "amdsmi-binding"],
    tags=[Tag.IMPORTS],
    rests_on=failures_rest_on(*PYTHON_VARIABLES),
)
def python_import(case: Case, causes: Causes) -> Iterator[Finding]:
    """A module cannot be imported.

    Cause: It is not installed for the job's Python, or only as a file that this Python cannot import. Or importing
    it raises an exception, crashes, exits or hangs, or its process crashes or fails at exit. Each import runs in
    a process of its own. One that stops only because there is no GPU driver is judged from its files, unless
    `accelerator` is "none". A package that was merely discovered, and fails for a reason of its own, is a warning.
    One that is still loading at `--timeout`, or waiting for a CPU, is `unknown`, and stops the run where a hang would.

    Fix: The finding gives the error and the line that was running. Where the cause is a library or a
    requirement, that rule reports it instead.
    """
    known = faults(case)
    lacks_stdlib = any(fault.problem.obstacle is Obstacle.NO_STDLIB for fault in known)
    failures: dict[tuple[object, ...], list[EntryPoint]] = {}

    for entry in case.of_kind("import"):
        obstacle = _find_obstacle(known, entry)
        failed = case.failed_probe(entry)

        if obstacle is not None:
            yield _report_obstacle(case, obstacle)
        elif _is_not_installed(entry):
            if not lacks_stdlib or case.matrix.waivers_of("python-interpreter", "python"):
                yield _not_installed(case, entry)
        elif has_own_unclean_exit(case, entry):
            yield report_unclean_exit(case, entry)
        elif entry.probe is not None and entry.probe.result == "slow":
            yield _slow(entry.name, entry.label, entry.probe, case.relies_on(entry))
        elif causes.explain(entry.label) or _is_a_consequence(case, entry):
            continue
        elif failed is None:
            yield _works(case, entry)
        else:
            waivers = case.matrix.waivers_of("python-import", entry.name)
            failures.setdefault(
                (waivers, failed.result, failed.error, *failed.frames[-1:]), []
            ).append(entry)

    for group in failures.values():
        yield _failure(case, group)

    for name in sorted(
        set(case.declared_imports) - {entry.name for entry in case.of_kind("import")}
    ):
        yield _not_gathered(name)


def _is_a_consequence(case: Case, entry: EntryPoint) -> bool:
    """Return whether an import stops at an earlier import's obstacle, or at a driver file that the host replaces."""
    own = [fault for fault in faults(case) if fault.rule in ("python-import", "driver-files")]
    return any(explains_import(case, fault, entry) for fault in own)


def _find_obstacle(known: list[Fault], entry: EntryPoint) -> Fault | None:
    return next((fault for fault in known if fault.entry is entry and fault.problem.obstacle), None)


def _report_obstacle(case: Case, fault: Fault) -> Finding:
    entry, probe = fault.entry, fault.entry.probe
    cause, fix = describe_obstacle(case, fault.problem)

    evidence = [file_line("file", fault.problem.name)]
    if probe is not None:
        evidence += [line("error", text) for text in probe.error.splitlines()[:1]]
        evidence += [
            line("stderr", text) for text in probe.stderr.strip().splitlines()[-6:] if text.strip()
        ]

    if entry.kind == "interpreter":
        effect = f"{entry.path} {'does' if probe else 'will'} not start"
        return link_to_faults(
            case,
            finding(
                "python",
                fault.outcome,
                f"{effect}: {cause}.",
                evidence,
                fix,
                paths=filter(None, [entry.path]),
            ),
            [fault],
        )
    message = f"{fault.effect}: {cause}.{case.matrix.note(entry.name)}"
    result = finding(
        entry.name, fault.outcome, message, evidence, fix, declared=case.declares(entry)
    )
    return link_to_faults(case, result, [fault])


def _is_not_installed(entry: EntryPoint) -> bool:
    if entry.probe is not None and not (entry.probe.result == "ok" and entry.name in BY_MODULE):
        return f"{entry.name}.".startswith(f"{entry.probe.missing_module}.")
    return entry.path is None and not entry.unknown


def _not_installed(case: Case, entry: EntryPoint) -> Finding:
    python = case.facts.python
    evidence = [file_line("found", path) for path in entry.near]
    fix = (
        f"Install it with {python.path} -m pip."
        if python
        else "Put the job's Python on PATH, or name it with --python."
    )
    if python and entry.near:
        fix += " Or, if the job runs the Python that has it, put that one first on PATH or name it with --python."
    where = (
        f"is not installed for {python.path} (Python {python.version})"
        if python
        else "cannot be imported: no Python is on PATH"
    )
    evidence += [line("sys.path", listed(python.sys_path, 8))] if python else []
    if case.facts.unapplied and entry.near:
        message = f"{entry.name} {where}, but the ENTRYPOINT, which was not applied, may activate the copy that was found."
        return finding(entry.name, Outcome.UNKNOWN, message, evidence, fix, declared=True)
    return finding(
        entry.name,
        Outcome.FAIL,
        f"{entry.name} {where}.{case.matrix.note(entry.name)}",
        evidence,
        fix,
        variables=["PATH"],
    )


def _works(case: Case, entry: EntryPoint) -> Finding:
    probe = entry.probe
    if probe is not None and probe.result == "ok":
        return finding(entry.name, Outcome.PASS, f"{entry.label} works.")
    if entry.unknown:
        message = f"{entry.label} could not be judged from its files: {entry.unknown}."
        return finding(
            entry.name,
            Outcome.UNKNOWN,
            message,
            (),
            _RUN_IT if probe is None else "Run envcheck on a node with a GPU.",
            declared=case.declares(entry),
        )
    resolved = (
        f"its {count(len(entry.libraries), 'library resolves', 'libraries resolve')}"
        if entry.libraries
        else "it is installed"
    )
    if probe is None:
        return finding(entry.name, Outcome.PASS, f"{entry.name} was not imported; {resolved}.")
    message = f"{entry.label} stops for want of a GPU driver, so it was judged from its files: {resolved}."
    return finding(
        entry.name,
        Outcome.SKIP,
        message,
        [line("error", probe.error)],
        "To run it, use a node with a GPU.",
    )


def _slow(subject: str, label: str, probe: Probe, blocks: bool) -> Finding:
    message = f"{label} is slow, so whether it works is not known: {probe.error}."
    evidence = frame_lines(probe.frames)
    fix = "Raise --timeout, or run envcheck on a machine that is less busy."
    return finding(subject, Outcome.UNKNOWN, message, evidence, fix, declared=blocks)


def _failure(case: Case, group: list[EntryPoint]) -> Finding:
    entry = next((e for e in group if case.relies_on(e)), group[0])
    probe = entry.probe
    assert probe is not None
    what, fix = _describe(case, entry, probe)
    evidence = frame_lines(probe.frames)
    evidence += [line("error", text) for text in probe.error.splitlines()[1:8] if text.strip()]
    evidence += [
        line("stderr", text) for text in probe.stderr.strip().splitlines()[-6:] if text.strip()
    ]
    evidence += (
        [line("also", listed([e.label for e in group if e is not entry], 5))]
        if len(group) > 1
        else []
    )
    outcome = Outcome.FAIL if case.relies_on(entry) else Outcome.WARN
    return finding(
        entry.name, outcome, f"{entry.label} {what}{case.matrix.note(entry.name)}", evidence, fix
    )


def _describe(case: Case, entry: EntryPoint, probe: Probe) -> tuple[str, str]:
    error = probe.error.partition("\n")[0].removesuffix(".")
    python = case.facts.python.path if case.facts.python else "python"
    where = f" in {probe.frames[-1].rpartition(' in ')[0]}" if probe.frames else ""
    again = (
        f"{python} -X faulthandler -c 'import {entry.name}'"
        if entry.kind == "import"
        else f"{python} -v -c pass"
    )
    if probe.result == "crash":
        return f"crashes with {error}{where}.", _CRASHES.get(
            error,
            f"Reinstall the native code that this line loads. To debug it: gdb --args {again}",
        )
    if probe.result == "hang":
        return (
            f"hangs{where}: {error}.",
            "Keep the import from waiting on the network, a lock or a device. If it is only slow, raise --timeout.",
        )
    if probe.result == "exit":
        return (
            f"ends the process ({error}){where}.",
            f"Mend what its last output names. To see all of it: {again}",
        )
    if probe.result == "driver":
        return (
            f'needs a GPU driver, and the matrix says accelerator = "none": {error}{where}.',
            "Install a build for the CPU, or declare the accelerator that the hosts have.",
        )
    if probe.result == "error":
        return (
            f"cannot be started: {error}.",
            "Check the interpreter's path and permissions, and that WORKDIR exists.",
        )
    if error.startswith("PermissionError"):
        return f"raises {error}{where}.", "Make that path readable by the job's user: chmod -R a+rX"
    if probe.missing_module:
        return (
            f"raises {error}{where}.",
            f"Install the package that provides {probe.missing_module}.",
        )
    return (
        f"raises {error}{where}.",
        f"Mend what the error names, or reinstall {entry.package}. For the whole traceback: {again}",
    )


def _not_gathered(name: str) -> Finding:
    message = f"{name} is declared, and these facts were gathered without it."
    return finding(
        name,
        Outcome.UNKNOWN,
        message,
        (),
        "Gather the facts again with this matrix.",
        declared=True,
    )


@rule(
    "python-interpreter",
    tags=[Tag.INSTALLATION, Tag.IMPORTS, Tag.BACKGROUND],
    rests_on=failures_rest_on(*PYTHON_VARIABLES),
)
def python_interpreter(case: Case) -> Iterator[Finding]:
    """The job's Python is missing or does not start.

    Cause: `--python` names nothing, PYTHONHOME is wrong, the standard library is absent or incomplete, or a
    start-up hook fails. The job's Python is the one that `--python` names, else the one that ENTRYPOINT or CMD
    runs, else the first on PATH.

    Fix: Correct the path or the variable that the finding names.
    """
    known = faults(case)
    for entry in case.of_kind("interpreter"):
        probe, declared = entry.probe, case.declares(entry)
        home = case.facts.env.get("PYTHONHOME")
        unset = advise_on_stdlib_variable(case)
        obstacle = _find_obstacle(known, entry)
        if obstacle is not None:
            yield _report_obstacle(case, obstacle)
        elif any(not problem.lazy for problem in entry.problems):
            continue
        elif probe is not None and probe.result == "slow":
            yield _slow("python", f"The start of {entry.path}", probe, blocks=True)
        elif probe is not None and probe.result != "ok":
            what, fix = _describe(case, entry, probe)
            evidence = [line("stderr", text) for text in probe.stderr.strip().splitlines()[-6:]]
            path = entry.path or entry.name
            yield finding(
                "python",
                Outcome.FAIL,
                f"{path} does not start: it {what}",
                evidence,
                unset or fix,
                paths=[path],
            )
        elif has_own_unclean_exit(case, entry):
            yield report_unclean_exit(case, entry)
        elif home and probe is None and case.facts.python and case.facts.python.stdlib is None:
            message = f"{entry.path} will not start: PYTHONHOME holds no standard library for it."
            yield finding("python", Outcome.FAIL, message, (), unset)
        elif entry.unknown and probe is None:
            message = (
                f"{entry.path or entry.name} could not be judged from its files: {entry.unknown}."
            )
            yield finding(
                "python",
                Outcome.UNKNOWN,
                message,
                (),
                "Name the real interpreter with --python, or run with --tier exec.",
                declared=declared,
            )
        elif entry.path is None:
            yield finding(
                "python",
                Outcome.FAIL,
                f"There is no Python at {entry.name}.",
                (),
                "Install it there, or correct the ENTRYPOINT or --python that names it.",
            )
        elif case.facts.python:
            python = case.facts.python
            reason = f"by {python.chosen_by}"
            if python.chosen_by == BY_FRAMEWORK:
                reason = "as no other has a GPU framework"
            yield finding(
                "python",
                Outcome.PASS,
                f"The job's Python is {python.path}, {python.version}, {reason}.",
            )


@rule("python-extension")
def python_extension(case: Case) -> Iterator[Finding]:
    """Native extensions that a package loads late resolve, or are for a feature that is not installed.

    Cause: A passing import says nothing of the extensions that load at first use. Each one that links the
    GPU or MPI stack, and each one of a declared package, is resolved after its framework. One whose library
    is installed in no version is skipped; any other fault is reported by the rule for its cause.

    Fix: If the job needs a skipped extension, install its library, and add its module to `imports`.
    """
    known = faults(case)
    packages: dict[str, list[EntryPoint]] = {}
    for entry in case.of_kind("extension"):
        packages.setdefault(entry.package, []).append(entry)
    for package, entries in packages.items():
        skipped = [
            f
            for f in known
            if f.entry in entries and f.outcome is Outcome.SKIP and is_absent(f.problem)
        ]
        unknown = next((entry.unknown for entry in entries if entry.unknown), "")
        sound = [entry for entry in entries if not entry.problems]
        if unknown:
            yield finding(
                package,
                Outcome.UNKNOWN,
                f"The extensions of {package} could not be judged: {unknown}.",
                (),
                "Add their modules to `imports`, and run with --tier exec.",
            )
        elif skipped:
            names = list(dict.fromkeys(fault.problem.name for fault in skipped))
            number = count(len({fault.entry.name for fault in skipped}), "optional extension")
            message = f"{number} of {package} cannot load without {listed(names)}, which no package here provides."
            evidence = [
                line("needs", f"{fault.problem.name} for {fault.entry.name}") for fault in skipped
            ]
            yield finding(
                package,
                Outcome.SKIP,
                message,
                evidence,
                "If the job uses that feature, install the library.",
            )
        elif len(sound) == len(entries):
            yield finding(
                package,
                Outcome.PASS,
                f"{count(len(sound), 'late extension')} of {package} can load.",
            )


@rule("command")
def command(case: Case) -> Iterator[Finding]:
    """A command is not on PATH, or is a file that Linux cannot run.

    Cause: It is not installed, or its folder is not on the job's PATH. Or it is not executable, is no program
    for Linux, or is a script whose first line leads to none. A command that is found has its libraries resolved,
    and is not run.

    Fix: Install it, add its folder to PATH, or repair the file as the finding says.
    """
    known = faults(case)
    for entry in case.of_kind("command"):
        obstacle = _find_obstacle(known, entry)
        if obstacle is not None:
            yield _report_obstacle(case, obstacle)
        elif entry.unknown:
            message = f"{entry.name} could not be judged from its files: {entry.unknown}."
            yield finding(
                entry.name,
                Outcome.UNKNOWN,
                message,
                (),
                "Test it with the envcheck_run fixture, and waive this.",
                declared=case.declares(entry),
            )
        elif entry.path is None:
            evidence = [
                line("PATH", case.facts.env.get("PATH", ""), variables=["PATH"]),
                *(file_line("found", path) for path in entry.near),
            ]
            fix = (
                f"Add {entry.near[0].rpartition('/')[0]} to PATH."
                if entry.near
                else "Install it, and make it executable."
            )
            outcome = Outcome.UNKNOWN if entry.near and case.facts.unapplied else Outcome.FAIL
            yield finding(
                entry.name,
                outcome,
                f"{entry.name} is not on PATH.{case.matrix.note(entry.name)}",
                evidence,
                fix,
                declared=True,
            )
        elif not entry.problems:
            yield finding(
                entry.name,
                Outcome.PASS,
                f"{entry.name} is {entry.path}, and its libraries resolve.",
            )
    for name in sorted(
        set(case.matrix.commands) - {entry.name for entry in case.of_kind("command")}
    ):
        yield _not_gathered(name)
