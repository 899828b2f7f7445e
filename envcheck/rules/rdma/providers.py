"""Judge the providers of libibverbs, which are the drivers of each family of adapters.

A provider that does not work has one failure. It is verbs-abi's if the provider is of another
release than libibverbs, and verbs-provider's if it is absent or broken.
"""

import posixpath
from collections.abc import Iterator

from envcheck.core.facts.loading import Problem
from envcheck.core.facts.rdma import Provider, Verbs
from envcheck.core.findings import Finding, file_line, line
from envcheck.core.formats.sonames import stem
from envcheck.model.wording import (
    advise_preferring_copy,
    base_name,
    copy_lines,
    describe_library,
    format_list,
)
from envcheck.rules.rdma.obstacles import Obstacle, explain_attempts, explain_problem, has_candidate
from envcheck.rules.rdma.route import FabricRoute
from envcheck.rules.rdma.verbs import (
    describe_verbs,
    find_verbs,
    has_working_providers,
    is_chosen_by_variable,
)

_INSTALL_FIX = "Install ibverbs-providers (libibverbs on RHEL, rdma-core on conda-forge)."
_COMMON_PROVIDERS = ("mlx5", "efa")


def judge_provider_presence(route: FabricRoute) -> Iterator[Finding]:
    """Yield whether libibverbs loads each provider that the fabric needs."""
    verbs = _find_usable_verbs(route)
    if verbs is None:
        return

    for name in route.providers:
        provider = verbs.providers.get(name, Provider(name))
        if provider.works:
            yield _report_working(route, provider)
        elif _find_mismatch(route, verbs, provider) is None:
            obstacle = _explain_not_loaded(route, verbs, provider)
            yield route.report_failure(name, _add_verbs_context(route, verbs, name, obstacle))


def judge_provider_abi(route: FabricRoute) -> Iterator[Finding]:
    """Yield whether the providers are of the same release as libibverbs."""
    verbs = _find_usable_verbs(route)
    if verbs is None:
        return

    if route.fabric is None:
        yield from _judge_abi_without_fabric(route, verbs)

    for name in route.providers:
        provider = verbs.providers.get(name, Provider(name))
        if provider.works:
            abi = f", ABI {verbs.abi}" if verbs.abi else ""
            yield route.report_pass(name, f"The {provider.name} provider matches libibverbs{abi}.")
        elif mismatch := _find_mismatch(route, verbs, provider):
            yield route.report_failure(name, _add_verbs_context(route, verbs, name, mismatch))


def _find_usable_verbs(route: FabricRoute) -> Verbs | None:
    """Return NCCL's libibverbs, unless another rule has a fault of the library itself to report."""
    verbs = find_verbs(route)
    if verbs is None or not verbs.genuine or route.entry_fails_on_verbs:
        return None
    return verbs


def _report_working(route: FabricRoute, provider: Provider) -> Finding:
    if provider.present:
        path = provider.present
        reason = "it is already loaded in the process"
    else:
        loaded = [attempt.copy for attempt in provider.attempts if attempt.loads and attempt.copy]
        path = loaded[0].path
        reason = f"{provider.listed_by} lists it"

    message = f"libibverbs has the {provider.name} provider: {reason}."
    return route.report_pass(provider.name, message, [file_line("provider", path)])


def _judge_abi_without_fabric(route: FabricRoute, verbs: Verbs) -> Iterator[Finding]:
    # Leftovers for adapters that few sites have are common, and matter only if no provider works.
    any_works = any(provider.works for provider in verbs.providers.values())

    mismatches = {}
    for name, provider in verbs.providers.items():
        if not provider.listed_by or (any_works and name not in _COMMON_PROVIDERS):
            continue

        mismatch = _find_mismatch(route, verbs, provider)
        if mismatch:
            mismatches[name] = mismatch

    if not mismatches:
        return

    names = sorted(mismatches, key=lambda name: name != "mlx5")
    first = names[0]

    effect = f"On {format_list(names)} adapters, {route.nccl} would silently fall back to TCP"
    obstacle = _add_verbs_context(route, verbs, first, mismatches[first])
    yield route.report_warning(first, effect, obstacle)


def _find_mismatch(route: FabricRoute, verbs: Verbs, provider: Provider) -> Obstacle | None:
    """Return how a provider that does not work belongs to another libibverbs, if it does."""
    if verbs.copy is None or provider.works:
        return None

    if provider.registers_with:
        clause = (
            f"{provider.name} registers with {provider.registers_with}, "
            f"which the process has already loaded, and {verbs.name} resolves to a second copy, "
            f"{verbs.copy.path}"
        )
        fix = f"Point {verbs.name} to {provider.registers_with}, or delete the symlink."
        return Obstacle(clause, fix)

    verbs_title = describe_library(route.case.facts, verbs.copy.path)
    fix = f"Install the providers of {verbs_title}, or the libibverbs that matches these providers."

    for attempt in provider.attempts:
        for problem in attempt.problems:
            if _is_abi_problem(problem):
                return explain_problem(route.case, problem)._replace(fix=fix)

    wanted = f"lib{provider.name}-rdmav{verbs.abi}.so"
    installed = list(dict.fromkeys(map(base_name, provider.files)))
    if installed and wanted not in installed and not has_candidate(provider.attempts):
        clause = f"{verbs_title} opens {wanted}, but what is installed is {format_list(installed)}"
        return Obstacle(clause, fix, [file_line("other", path) for path in provider.files])

    return None


def _is_abi_problem(problem: Problem) -> bool:
    if problem.kind not in ("symbol", "version"):
        return False

    lacks_verbs_symbol = any(name.startswith(("verbs_", "IBVERBS_")) for name in problem.lacks)
    return lacks_verbs_symbol or stem(problem.name) == "libibverbs"


def _explain_not_loaded(route: FabricRoute, verbs: Verbs, provider: Provider) -> Obstacle:
    name = provider.name
    if provider.loads:
        clause = (
            f"no file in {verbs.config} lists the {name} provider, so libibverbs never opens it"
        )
        fix = f"Write `driver {name}` to {verbs.config}/{name}.driver, or set RDMAV_DRIVERS={name}."
        return Obstacle(clause, fix)

    if has_candidate(provider.attempts):
        obstacle = explain_attempts(route.case, provider.attempts, _INSTALL_FIX)
        return obstacle._replace(clause=f"the {name} provider cannot load, since {obstacle.clause}")

    return _explain_not_found(verbs, provider)


def _explain_not_found(verbs: Verbs, provider: Provider) -> Obstacle:
    name = provider.name
    file_name = f"lib{name}-rdmav{verbs.abi or 'NN'}.so"
    evidence = [line("tried", attempt.name) for attempt in provider.attempts]

    installed = [path for path in provider.files if base_name(path) == file_name]
    if installed:
        directory = posixpath.dirname(installed[0])
        fix = f"Add {directory} to LD_LIBRARY_PATH"
        if not provider.listed_by:
            fix += f", and set RDMAV_DRIVERS={name}"

        clause = f"libibverbs does not look for the {name} provider in {directory}"
        return Obstacle(clause, f"{fix}.", evidence)

    fix = _INSTALL_FIX
    working = [other.name for other in verbs.providers.values() if other.works]
    if working:
        fix += " For other adapters, list their providers under `providers` in the matrix."
        evidence.append(line("has", format_list(working, most=20)))

    return Obstacle(f"the {name} provider, {file_name}, is not installed", fix, evidence)


def _add_verbs_context(
    route: FabricRoute, verbs: Verbs, provider_name: str, obstacle: Obstacle
) -> Obstacle:
    """Return the obstacle with evidence of which libibverbs loads.

    If one later in the search has the provider, the fix becomes to let that one load.
    """
    evidence = describe_verbs(route, verbs)
    evidence += [detail for detail in obstacle.evidence if detail.label != "loads"]

    hidden = _find_hidden_verbs(route, verbs, provider_name)
    if hidden is None or hidden.copy is None or verbs.copy is None:
        return obstacle._replace(evidence=evidence)

    if is_chosen_by_variable(route, verbs):
        fix = f"Unset NCCL_IBVERBS_LIB, so that {hidden.copy.path} loads."
    elif verbs.name == "libibverbs.so" and hidden.name == "libibverbs.so.1":
        directory = verbs.copy.folder or posixpath.dirname(verbs.copy.path)
        fix = (
            f"{route.network.title} tries libibverbs.so first: "
            f"point {posixpath.join(directory, verbs.name)} at {hidden.copy.path}, or delete it."
        )
    else:
        fix = advise_preferring_copy(verbs.copy, hidden.copy)

    evidence += copy_lines(route.case.facts, [("hidden", hidden.copy)])
    return obstacle._replace(fix=fix, evidence=evidence)


def _find_hidden_verbs(route: FabricRoute, verbs: Verbs, provider_name: str) -> Verbs | None:
    """Return a libibverbs later in NCCL's own search with which the provider works."""
    if verbs is not route.network.verbs:
        return None

    for hidden in route.network.hidden:
        if has_working_providers(hidden, [provider_name]):
            return hidden
    return None
