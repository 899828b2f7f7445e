"""One NCCL's route to the declared fabric, and the wording that the findings about it share."""

from collections.abc import Iterable
from dataclasses import dataclass

from envcheck.core.facts.loading import Problem
from envcheck.core.facts.rdma import Network, Plugin
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.rdma.data import FABRICS, VERBS_LIBRARIES, Fabric
from envcheck.model.case import Case
from envcheck.model.reach import is_needed
from envcheck.rules.engine.define import finding
from envcheck.rules.rdma.obstacles import Obstacle


@dataclass(frozen=True)
class FabricRoute:
    """What one NCCL or RCCL finds when it looks for a network, and what the matrix expects."""

    case: Case
    network: Network

    @property
    def fabric(self) -> Fabric | None:
        return get_fabric(self.case)

    @property
    def needs_plugin(self) -> bool:
        """Whether NCCL can reach the fabric only through a libfabric plugin."""
        return self.fabric is not None and bool(self.fabric.libfabric)

    @property
    def providers(self) -> tuple[str, ...]:
        """The names of the verbs providers that the fabric's adapters need."""
        if self.fabric is None:
            return ()
        return self.case.matrix.providers or self.fabric.providers

    @property
    def nccl(self) -> str:
        """The library's name and version, such as "NCCL 2.21.5"."""
        return f"{self.network.title} {self.network.version}".rstrip()

    @property
    def plugin(self) -> Plugin | None:
        """The first plugin that loads and shares an interface version with NCCL."""
        accepted = set(self.network.accepts)
        for plugin in self.network.plugins:
            loads = any(attempt.loads for attempt in plugin.attempts)
            if loads and (not accepted or accepted.intersection(plugin.offers)):
                return plugin
        return None

    @property
    def entry_fails_on_verbs(self) -> bool:
        """Whether the entry point itself fails on a verbs library. The loader's rules report it."""
        for entry in self.case.entry_points:
            if entry.label == self.network.entry and any(map(_is_about_verbs, entry.problems)):
                return True
        return False

    def get_setting(self, name: str) -> str:
        """Return the value of one of NCCL's variables, or "" if it is not set."""
        setting = self.network.settings.get(name)
        return setting.value if setting else ""

    def format_setting(self, name: str) -> str:
        """Return "NAME=value" for a variable that is set, with the file that sets it, if any."""
        setting = self.network.settings[name]
        if setting.file:
            return f"{name}={setting.value} in {setting.file}"
        return f"{name}={setting.value}"

    def report_pass(self, subject: str, message: str, evidence: Iterable[Evidence] = ()) -> Finding:
        lines = [*evidence, self._describe_nccl()]
        return finding(subject, Outcome.PASS, message, lines, declared=True)

    def report_warning(self, subject: str, effect: str, obstacle: Obstacle) -> Finding:
        message = f"{effect}: {obstacle.clause}."
        lines = [*obstacle.evidence, self._describe_nccl()]
        return finding(subject, Outcome.WARN, message, lines, fix=obstacle.fix)

    def report_failure(self, subject: str, obstacle: Obstacle) -> Finding:
        """Return a failure, or an `unknown` if the job may not meet the obstacle."""
        problem = obstacle.problem
        if problem and problem.kind == "unreadable":
            return self._report_unknown(subject, obstacle)

        outcome = Outcome.FAIL
        message = f"{self.nccl} would {self._describe_effect()}: {obstacle.clause}."

        is_off_search_path = problem and problem.kind == "missing" and problem.better
        if is_off_search_path and self.case.facts.unapplied:
            outcome = Outcome.UNKNOWN
            message += " The ENTRYPOINT, which was not applied, may put it on the search path."

        lines = [*obstacle.evidence, self._describe_nccl()]
        return finding(subject, outcome, message, lines, fix=obstacle.fix, declared=True)

    def report_unreadable(self, subject: str) -> Finding:
        """Return the `unknown` for an NCCL whose search for a network could not be simulated."""
        obstacle = Obstacle(
            self.network.unknown, "Run envcheck as a user that can read the path above."
        )
        return self._report_unknown(subject, obstacle)

    def _report_unknown(self, subject: str, obstacle: Obstacle) -> Finding:
        message = f"Cannot determine whether {self.nccl} can use the fabric: {obstacle.clause}."
        lines = [*obstacle.evidence, self._describe_nccl()]
        return finding(subject, Outcome.UNKNOWN, message, lines, fix=obstacle.fix, declared=True)

    def _describe_effect(self) -> str:
        """Return what NCCL does when it cannot use the fabric."""
        if self.get_setting("NCCL_NET").lower() in ("", "socket"):
            return "silently fall back to TCP"

        setting = self.format_setting("NCCL_NET")
        return f"stop with an error, since {setting} does not let it silently fall back to TCP"

    def _describe_nccl(self) -> Evidence:
        network = self.network
        if not network.library:
            text = "none is loaded as a library, so the default search was followed"
            return line("NCCL", text, variables=network.settings)

        text = f"inside {network.library}" if network.is_linked_in else network.library
        if network.entry:
            text += f", loaded by {network.entry}"
        return line(network.title, text, paths=[network.library], variables=network.settings)


def get_fabric(case: Case) -> Fabric | None:
    """Return the fabric that the matrix declares, if any."""
    return FABRICS.get(case.matrix.fabric or "")


def find_routes(case: Case) -> list[FabricRoute]:
    """Return a route for each NCCL that an entry point loads, or else for the default search."""
    if case.facts.rdma is None:
        return []

    entries = {entry.label: entry for entry in case.entry_points}
    loaded = [network for network in case.facts.rdma.networks if network.entry in entries]
    default = [network for network in case.facts.rdma.networks if not network.entry]

    # Wheels carry an NCCL inside whether or not a job uses it, so one that the job can do without
    # counts only if there is no other.
    likely = [
        network
        for network in loaded
        if not network.is_linked_in or is_needed(case, entries[network.entry])
    ]
    return [FabricRoute(case, network) for network in likely or loaded or default]


def _is_about_verbs(problem: Problem) -> bool:
    return stem(problem.name) in VERBS_LIBRARIES or stem(problem.consumer) in VERBS_LIBRARIES
