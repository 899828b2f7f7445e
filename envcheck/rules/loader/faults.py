"""Gives each problem of a load one rule and one outcome, so that one cause gives one finding."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envcheck.core.facts.loading import EntryPoint, Problem
from envcheck.core.findings import Outcome
from envcheck.core.frameworks.registry import BY_MODULE
from envcheck.model.case import Case, once_per_case
from envcheck.model.wording import base_name
from envcheck.rules.loader.driver_needs import find_driver_problems
from envcheck.rules.loader.fault_outcomes import choose_outcome
from envcheck.rules.loader.fault_rules import FaultRule, choose_rule
from envcheck.rules.loader.problems import is_absent


@dataclass(frozen=True)
class Fault:
    """A problem of an entry point, with the rule, subject and outcome of its finding."""

    rule: FaultRule
    subject: str
    outcome: Outcome
    entry: EntryPoint
    problem: Problem

    @property
    def effect(self) -> str:
        """What the user would see, as the start of a sentence."""
        entry = self.entry
        if self.problem.by_name and self.outcome is not Outcome.FAIL:
            return f"{entry.package or entry.name} may fail once it uses the GPU"

        if entry.kind == "extension":
            if self.problem.lazy:
                return f"{entry.package} will fail once it uses the GPU"
            if entry.path is None:
                return f"{entry.package} is incomplete"
            return f"{entry.name} cannot load"

        if entry.kind != "import" and not self.problem.by_name:
            when = "at the first call" if self.problem.lazy else "to start"
            return f"{entry.name} will fail {when}"

        if self.problem.lazy:
            return f"{entry.name} will fail once it uses the GPU"
        if entry.probe is None or entry.probe.result in ("driver", "slow"):
            return f"{entry.label} will fail"
        if entry.probe.result == "ok":
            return f"{entry.label} passes without its native code"
        return f"{entry.label} fails"

    @property
    def consumer(self) -> str:
        """The name of the file that has the problem, or "it" if `effect` has just named that."""
        name = base_name(self.problem.consumer)
        is_named = base_name(self.effect.partition(" ")[0]) == name
        return "it" if is_named else name

    @property
    def unmet_need(self) -> str:
        """The effect, and which file needs which library, as the start of a sentence."""
        return f"{self.effect}: {self.consumer} needs {self.problem.name}"


@once_per_case
def find_faults(case: Case) -> list[Fault]:
    """Return a fault for each problem of each entry point, the worst first."""
    all_faults = []
    for entry in case.entry_points:
        for problem in (*entry.problems, *find_driver_problems(case, entry)):
            rule, subject = choose_rule(case.facts, entry, problem)
            outcome = choose_outcome(case, entry, problem)
            all_faults.append(
                Fault(rule=rule, subject=subject, outcome=outcome, entry=entry, problem=problem)
            )

    traced = _trace_to_frameworks(case, _drop_needs_of_other_builds(case, all_faults))
    return sorted(traced, key=lambda fault: (fault.outcome.rank, fault.problem.lazy))


def find_faulty_providers(case: Case) -> set[str]:
    """Return the paths of the libraries that the loader takes, and that some fault blames."""
    return {fault.problem.provider.path for fault in find_faults(case) if fault.problem.provider}


def _drop_needs_of_other_builds(case: Case, all_faults: list[Fault]) -> list[Fault]:
    """Leave out the absent libraries of an extension that must be built again in any case."""
    to_rebuild = {
        fault.entry.name
        for fault in all_faults
        if fault.rule == "torch-extension"
        and fault.outcome is Outcome.FAIL
        and not case.matrix.find_waivers(fault.rule, fault.subject)
    }

    def is_beside_the_point(fault: Fault) -> bool:
        if fault.entry.kind != "extension" or fault.entry.name not in to_rebuild:
            return False
        return fault.rule == "library-missing" and is_absent(fault.problem)

    return [fault for fault in all_faults if not is_beside_the_point(fault)]


def _trace_to_frameworks(case: Case, all_faults: list[Fault]) -> Iterator[Fault]:
    """Yield the faults, with each failure that follows from a broken framework put down to that.

    Where a framework's own file is damaged or gone, what loads after it stops for that reason,
    whatever else it shows.
    """
    root_causes: dict[str, Fault] = {}
    for fault in all_faults:
        if _is_broken_framework(fault) and not case.matrix.find_waivers(fault.rule, fault.subject):
            root_causes.setdefault(fault.entry.name, fault)

    for fault in all_faults:
        broken = [module for module in fault.entry.after if module in root_causes]
        if broken and fault.outcome is Outcome.FAIL:
            yield replace(root_causes[broken[0]], entry=fault.entry)
        else:
            yield fault


def _is_broken_framework(fault: Fault) -> bool:
    """Return whether a framework's import fails because one of its own files is damaged or gone."""
    entry = fault.entry
    problem = fault.problem

    framework = BY_MODULE.get(entry.name)
    if (
        entry.kind != "import"
        or entry.path is None
        or framework is None
        or not framework.library_pattern
    ):
        return False
    if fault.outcome is not Outcome.FAIL or problem.lazy:
        return False
    if problem.kind not in ("missing", "empty", "invalid"):
        return False

    package_directory = entry.path.rpartition("/")[0]
    is_in_package = problem.name.startswith(f"{package_directory}/")
    return is_in_package or re.match(framework.library_pattern, base_name(problem.name)) is not None
