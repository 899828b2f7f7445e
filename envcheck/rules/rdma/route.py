"""One NCCL on its way to the declared fabric, and the words that the findings about it share."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envcheck.core.facts.loading import Problem
from envcheck.core.facts.rdma import Attempt, Network, Plugin
from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.formats.mangling import readable
from envcheck.core.formats.sonames import stem
from envcheck.core.subjects.rdma.data import FABRICS, VERBS_LIBRARIES, Fabric
from envcheck.model.case import Case
from envcheck.model.wording import base, listed, prefer, titled
from envcheck.rules.engine.define import finding
from envcheck.rules.loader.libraries import search_evidence
from envcheck.rules.loader.symbols import lack_evidence

HOST_MOUNTS = "If the host mounts it, validate a running container instead."


class Cause(NamedTuple):
    text: str  # a clause
    fix: str
    evidence: Sequence[Evidence] = ()
    problem: Problem | None = None


@dataclass(frozen=True)
class FabricRoute:
    case: Case
    network: Network

    @property
    def fabric(self) -> Fabric | None:
        return FABRICS.get(self.case.matrix.fabric or "")

    @property
    def needs_plugin(self) -> bool:
        return self.fabric is not None and bool(self.fabric.libfabric)

    @property
    def providers(self) -> tuple[str, ...]:
        return (self.case.matrix.providers or self.fabric.providers) if self.fabric else ()

    @property
    def nccl(self) -> str:
        return f"{self.network.title} {self.network.version}".rstrip()

    @property
    def plugin(self) -> Plugin | None:
        """The first that loads and shares an interface version with NCCL."""
        accepts = set(self.network.accepts)
        loading = (
            plugin for plugin in self.network.plugins if any(each.loads for each in plugin.attempts)
        )
        return next(
            (plugin for plugin in loading if not accepts or accepts & set(plugin.offers)), None
        )

    @property
    def stops_at_verbs(self) -> bool:
        """Whether the entry point itself fails on a verbs library, which the loader's rules report."""
        problems = [
            p
            for entry in self.case.entry_points
            if entry.label == self.network.entry
            for p in entry.problems
        ]
        return any(
            stem(name) in VERBS_LIBRARIES
            for problem in problems
            for name in (problem.name, problem.consumer)
        )

    def value(self, name: str) -> str:
        return self.network.settings[name].value if name in self.network.settings else ""

    def spelt(self, name: str) -> str:
        setting = self.network.settings[name]
        return f"{name}={setting.value}" + (f" in {setting.file}" if setting.file else "")

    def holds(self, subject: str, message: str, evidence: Iterable[Evidence] = ()) -> Finding:
        return finding(subject, Outcome.PASS, message, [*evidence, *self._whose()], declared=True)

    def warns(self, subject: str, effect: str, cause: Cause) -> Finding:
        return finding(
            subject,
            Outcome.WARN,
            f"{effect}: {cause.text}.",
            [*cause.evidence, *self._whose()],
            cause.fix,
        )

    def fails(self, subject: str, cause: Cause) -> Finding:
        message = f"{self.nccl} would silently fall back to TCP: {cause.text}."
        if self.value("NCCL_NET").lower() not in ("", "socket"):
            forbids = f"since {self.spelt('NCCL_NET')} forbids it to silently fall back to TCP"
            message = f"{self.nccl} would stop with an error, {forbids}: {cause.text}."
        outcome, problem = Outcome.FAIL, cause.problem
        if problem and problem.kind == "unreadable":
            outcome, message = (
                Outcome.UNKNOWN,
                f"Whether {self.nccl} can use the fabric is not known: {cause.text}.",
            )
        elif problem and problem.kind == "missing" and problem.better and self.case.facts.unapplied:
            outcome = Outcome.UNKNOWN
            message += " The ENTRYPOINT, which was not applied, may put it on the search path."
        return finding(
            subject, outcome, message, [*cause.evidence, *self._whose()], cause.fix, declared=True
        )

    def unseen(self, subject: str) -> Finding:
        reason = Problem("unreadable", "", "")
        return self.fails(
            subject, Cause(self.network.unknown, "Run envcheck where it can read this.", (), reason)
        )

    def _whose(self) -> list[Evidence]:
        network = self.network
        if not network.library:
            return [
                line(
                    "NCCL",
                    "none is loaded as a library, so the default search was followed",
                    variables=network.settings,
                )
            ]
        return [
            line(
                network.title,
                network.library + (f", loaded by {network.entry}" if network.entry else ""),
                paths=[network.library],
                variables=network.settings,
            )
        ]


def routes(case: Case) -> list[FabricRoute]:
    """Those of the entry points, or else that of the default search."""
    networks = case.facts.rdma.networks if case.facts.rdma else ()
    labels = {entry.label for entry in case.entry_points}
    used = [network for network in networks if network.entry in labels]
    return [
        FabricRoute(case, network)
        for network in used or networks
        if network.entry in labels or not network.entry
    ]


def is_found(attempts: Sequence[Attempt]) -> bool:
    """Whether a file answers to one of the names, or may."""
    return any(
        each.copy or any(problem.kind != "missing" for problem in each.problems)
        for each in attempts
    )


def why_not(case: Case, attempts: Sequence[Attempt], install: str) -> Cause:
    """Why none of the names loads. `install` is the fix if nothing of the kind is there."""
    found = [attempt for attempt in attempts if is_found([attempt]) and attempt.problems]
    if found:
        return of_problem(case, found[0].problems[0])
    problems = [problem for attempt in attempts for problem in attempt.problems]
    names = " or ".join(attempt.name for attempt in attempts)
    evidence = [
        text for each in problems for text in search_evidence(case, each, each is problems[-1])[1:]
    ]
    elsewhere = next(
        (problem for problem in problems if problem.better and "/" not in problem.name), None
    )
    if elsewhere is None:
        return Cause(
            f"it finds no {names}", f"{install} {HOST_MOUNTS}", list(dict.fromkeys(evidence))
        )
    text = f"it finds no {names}, though {elsewhere.better[0].path} is installed"
    return Cause(text, _reach(elsewhere), list(dict.fromkeys(evidence)), elsewhere)


def of_problem(case: Case, problem: Problem) -> Cause:
    consumer, provider = base(problem.consumer), problem.provider
    path = problem.path
    if problem.kind == "missing":
        where = "is on no search path" if problem.better else "is not installed"
        fix = (
            _reach(problem)
            if problem.better
            else f"Install the package that provides {problem.name}. {HOST_MOUNTS}"
        )
        return Cause(
            f"{consumer} needs {problem.name}, which {where}",
            fix,
            search_evidence(case, problem),
            problem,
        )
    if problem.kind in ("symbol", "version"):
        names = listed([readable(name) for name in problem.lacks], 2, problem.lacks_count)
        lacking = f"{titled(case.facts, path)} lacks" if provider else "no loaded library defines"
        fix = f"Install the {problem.name or 'libraries'} that {consumer} was built against, or rebuild it here."
        fix = prefer(provider, problem.better[0]) if provider and problem.better else fix
        return Cause(
            f"{consumer} needs {names}, which {lacking}", fix, lack_evidence(case, problem), problem
        )
    if problem.kind == "unreadable":
        return Cause(
            f"{path} could not be read ({problem.detail})",
            "Make it readable, or reinstall it.",
            (),
            problem,
        )
    state = {
        "empty": "is empty",
        "execstack": "asks for an executable stack, which this glibc refuses",
    }
    text = f"{path} {state.get(problem.kind, f'cannot be loaded ({problem.detail})')}"
    return Cause(text, f"Reinstall or upgrade the package of {path}.", (), problem)


def _reach(problem: Problem) -> str:
    copy = problem.better[0]
    broken = [path for path, state in problem.passed.items() if state == "dangling"]
    if "uncached" in problem.passed.values():
        return "Run ldconfig."
    if broken or copy.folder in problem.searched:
        return f"Run: ln -sf {copy.path} {broken[0] if broken else posixpath.join(copy.folder, problem.name)}"
    return f"Add {copy.folder} to LD_LIBRARY_PATH, or to /etc/ld.so.conf.d and run ldconfig."
