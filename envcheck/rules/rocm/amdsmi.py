"""The amdsmi binding against its library."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts.loading import EntryPoint, Probe
from envcheck.core.facts.rocm import SmiBinding, SmiLoad
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.wording import copies, listed, titled
from envcheck.rules.engine.define import finding, rule

SUBJECT = "amdsmi"


@rule("amdsmi-binding")
def amdsmi_binding(case: Case) -> Iterator[Finding]:
    """The amdsmi Python package does not fit the libamd_smi.so that it loads.

    Cause: Its wrapper looks up every function when it is imported, so one that the library lacks stops the
    import, and with it `import torch` in many releases. The binding may be too old as well as too new. This
    fails where an entry point stops, and warns where none does or where two builds meet in one process.

    Fix: Install the binding that comes with the library, from share/amd_smi in its ROCm.
    """
    binding = _binding(case)
    if binding is None:
        return
    if binding.unknown:
        message = f"Whether {binding.wrapper} fits its library cannot be told: {binding.unknown}."
        fix = "Reinstall amdsmi if it is damaged, or add it to `imports` and run with --tier exec."
        yield finding(
            SUBJECT, Outcome.UNKNOWN, message, (), fix, declared=bool(_importing(case, SUBJECT))
        )
        return
    broken = _broken(case, binding)
    doubled = next((load for load in binding.loads if load.others), None)
    if broken:
        yield replace(
            _mismatch(case, binding, broken), explains=tuple(_failed_imports(case, binding, broken))
        )
    elif doubled and doubled.library:
        message = (
            f"import {doubled.importer} loads two builds of AMD SMI, whose global state may clash."
        )
        evidence = [
            *copies(case.facts, [("binding", doubled.library)]),
            *(file_line("also", p) for p in doubled.others),
        ]
        yield finding(SUBJECT, Outcome.WARN, message, evidence, _reinstall(doubled.others[0]))
    elif library := binding.loads[0].library:
        yield finding(SUBJECT, Outcome.PASS, f"amdsmi finds what it binds in {library.path}.")


def _failed_imports(case: Case, binding: SmiBinding, broken: list[SmiLoad]) -> Iterator[str]:
    """Yield the label of each import that really failed for one of these loads."""
    for entry in case.of_kind("import"):
        if entry.probe and any(_stopped_by(binding, load, entry.probe) for load in broken):
            yield entry.label


def _binding(case: Case) -> SmiBinding | None:
    return case.facts.rocm.binding if case.facts.rocm else None


def _importing(case: Case, name: str) -> list[EntryPoint]:
    """The entry points that are this import. Any module of amdsmi imports all of it."""
    return [entry for entry in case.of_kind("import") if name in (entry.name, entry.package)]


def _broken(case: Case, binding: SmiBinding) -> list[SmiLoad]:
    """Without those that a real import has shown to work."""
    return [
        load
        for load in binding.loads
        if (load.lacks or load.library is None)
        and (
            load.survives
            or not any(e.probe and e.probe.result == "ok" for e in _importing(case, load.importer))
        )
    ]


def _stopped_by(binding: SmiBinding, load: SmiLoad, probe: Probe) -> bool:
    if probe.result != "exception":
        return False
    if load.library is None:
        return "libamd_smi" in probe.error or any(
            frame.startswith(binding.wrapper) for frame in probe.frames[-1:]
        )
    return any(name in probe.error for name in load.lacks)


def _stopped(case: Case, binding: SmiBinding, load: SmiLoad) -> Iterator[EntryPoint]:
    """The entry points that the job relies on, and that this load stops."""
    for entry in case.of_kind("import"):
        predicted = not load.survives and entry in _importing(case, load.importer)
        seen = entry.probe is not None and _stopped_by(binding, load, entry.probe)
        if (predicted or seen) and case.relies_on(entry):
            yield entry


def _mismatch(case: Case, binding: SmiBinding, broken: list[SmiLoad]) -> Finding:
    stopped = [(entry, load) for load in broken for entry in _stopped(case, binding, load)]
    entry, load = stopped[0] if stopped else (None, broken[0])
    if entry:
        effect = f"{entry.label} {'fails' if entry.probe else 'will fail'}"
    else:
        effect = (
            f"import {load.importer} goes on without amdsmi"
            if load.survives
            else "import amdsmi will fail"
        )
    outcome = Outcome.FAIL if entry else Outcome.WARN
    package = case.facts.python.distribution(SUBJECT) if case.facts.python else None
    evidence = [
        line(
            "binding",
            f"{binding.wrapper}  {package.version if package else ''}",
            paths=[binding.wrapper],
        )
    ]
    evidence += [line("tried", text) for text in load.tried]
    if load.library is None:
        if not entry and not any(
            effective_installations(case.facts, name)[0] for name in ("rocm", "amd-smi")
        ):
            return finding(
                SUBJECT,
                Outcome.SKIP,
                "amdsmi is installed without ROCm, and no entry point needs it.",
            )
        fix = "Install amd-smi-lib, set ROCM_PATH to the ROCm that has it, or uninstall amdsmi."
        return finding(
            SUBJECT, outcome, f"{effect}: amdsmi finds no libamd_smi.so that loads.", evidence, fix
        )
    message = f"{effect}: the binding looks up {listed(load.lacks)}, which {titled(case.facts, load.library.path)} lacks."
    evidence += copies(case.facts, [("loads", load.library)])
    return finding(SUBJECT, outcome, message, evidence, _reinstall(load.library.path))


def _reinstall(library: str) -> str:
    prefix, found, _ = library.rpartition("/lib/libamd_smi")
    if found and "-packages" not in prefix:
        return (
            f"Install the binding that comes with this library: pip install {prefix}/share/amd_smi"
        )
    return f"Install the amdsmi of the ROCm release that {library} is from, or uninstall amdsmi."
