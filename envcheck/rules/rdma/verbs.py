"""libibverbs and its providers."""

import posixpath
from collections.abc import Iterator, Sequence

from envcheck.core.facts.loading import Problem
from envcheck.core.facts.rdma import Provider, Verbs
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.formats.sonames import stem
from envcheck.model.wording import base, copies, listed, prefer, titled
from envcheck.rules.rdma.route import Cause, FabricRoute, is_found, of_problem, why_not

_INSTALL = "Install libibverbs1 and ibverbs-providers (rdma-core on RHEL and conda-forge)."


def judge_library(route: FabricRoute) -> Iterator[Finding]:
    if route.fabric is None or route.needs_plugin or route.stops_at_verbs:
        return
    verbs = _verbs(route)
    if route.network.unknown:
        yield route.unseen("libibverbs")
    elif verbs is None or verbs.copy is None:
        yield route.fails("libibverbs", why_not(route.case, route.network.attempts, _INSTALL))
    elif not verbs.genuine:
        text = f"it opens {verbs.name} first, which leads to {verbs.copy.path} and is no libibverbs"
        fix = (
            "Unset NCCL_IBVERBS_LIB."
            if _by_variable(route, verbs)
            else f"Delete that {verbs.name}."
        )
        yield route.fails("libibverbs", Cause(text, fix, _evidence(route, verbs)))
    else:
        opens = f"{route.nccl} opens {titled(route.case.facts, verbs.copy.path)} as {verbs.name}."
        yield route.holds("libibverbs", opens, _evidence(route, verbs))


def judge_providers(route: FabricRoute, mismatched: bool) -> Iterator[Finding]:
    """Each provider has one verdict: it is of another release, or else it is absent, broken or sound."""
    verbs = _verbs(route)
    if verbs is None or not verbs.genuine or route.stops_at_verbs:
        return
    if route.fabric is None and mismatched:
        yield from _undeclared(route, verbs)
    for name in route.providers:
        provider = verbs.providers.get(name, Provider(name))
        mismatch = _mismatch(route, verbs, provider)
        if provider.works:
            yield route.holds(name, *_sound(verbs, provider, mismatched))
        elif mismatched == (mismatch is not None):
            yield route.fails(
                name,
                _with_way_out(route, verbs, [name], mismatch or _absence(route, verbs, provider)),
            )


def _verbs(route: FabricRoute) -> Verbs | None:
    """A plugin comes before NCCL's own transport, which takes over if the plugin finds no adapter."""
    plugin = route.plugin
    if route.needs_plugin:
        return plugin.verbs if plugin and plugin.libfabric and _has_own_provider(route) else None
    if (
        plugin
        and plugin.verbs
        and plugin.links_verbs
        and route.fabric
        and _serves(plugin.verbs, route.providers)
    ):
        return plugin.verbs
    return route.network.verbs


def _has_own_provider(route: FabricRoute) -> bool:
    libfabric = route.plugin and route.plugin.libfabric
    return bool(
        libfabric and route.fabric and route.fabric.libfabric in (libfabric.providers or ())
    )


def _serves(verbs: Verbs, names: Sequence[str]) -> bool:
    return all(name in verbs.providers and verbs.providers[name].works for name in names)


def _sound(verbs: Verbs, provider: Provider, about_abi: bool) -> tuple[str, list[Evidence]]:
    path = provider.present or next(
        each.copy.path for each in provider.attempts if each.loads and each.copy
    )
    if about_abi:
        return f"The {provider.name} provider fits libibverbs" + (
            f", ABI {verbs.abi}." if verbs.abi else "."
        ), []
    why = (
        f"{provider.listed_by} lists it" if not provider.present else "it is in the process already"
    )
    return f"libibverbs has the {provider.name} provider: {why}.", [file_line("provider", path)]


def _undeclared(route: FabricRoute, verbs: Verbs) -> Iterator[Finding]:
    """Leftovers for adapters that few sites have are common, and matter only if no provider works."""
    none_works = not any(provider.works for provider in verbs.providers.values())
    causes = {
        name: cause
        for name, provider in verbs.providers.items()
        if provider.listed_by and (none_works or name in ("mlx5", "efa"))
        for cause in filter(None, [_mismatch(route, verbs, provider)])
    }
    if causes:
        names = sorted(causes, key=lambda name: name != "mlx5")
        effect = f"On {listed(names)} adapters, {route.nccl} would silently fall back to TCP"
        yield route.warns(
            names[0], effect, _with_way_out(route, verbs, names[:1], causes[names[0]])
        )


def _mismatch(route: FabricRoute, verbs: Verbs, provider: Provider) -> Cause | None:
    if provider.works or verbs.copy is None:
        return None
    own = titled(route.case.facts, verbs.copy.path)
    fix = f"Install the providers of {own}, or the libibverbs of these providers."
    if provider.registers_with:
        text = (
            f"{provider.name} registers with {provider.registers_with}, which the process has already loaded, "
            f"and {verbs.name} leads to a second copy, {verbs.copy.path}"
        )
        return Cause(
            text, f"Make {verbs.name} lead to {provider.registers_with}, or delete the link."
        )
    problem = next(
        (each for attempt in provider.attempts for each in attempt.problems if _is_of_abi(each)),
        None,
    )
    if problem:
        return of_problem(route.case, problem)._replace(fix=fix)
    wanted = f"lib{provider.name}-rdmav{verbs.abi}.so"
    others = list(dict.fromkeys(map(base, provider.files)))
    if others and wanted not in others and not is_found(provider.attempts):
        text = f"{own} opens {wanted}, but what is installed is {listed(others)}"
        return Cause(text, fix, [file_line("other", path) for path in provider.files])
    return None


def _is_of_abi(problem: Problem) -> bool:
    private = any(name.startswith(("verbs_", "IBVERBS_")) for name in problem.lacks)
    return problem.kind in ("symbol", "version") and (private or stem(problem.name) == "libibverbs")


def _absence(route: FabricRoute, verbs: Verbs, provider: Provider) -> Cause:
    name = provider.name
    install = "Install ibverbs-providers (libibverbs on RHEL, rdma-core on conda-forge)."
    if provider.loads:
        text = f"no file in {verbs.config} lists the {name} provider, so libibverbs never opens it"
        return Cause(
            text,
            f"Write `driver {name}` to {verbs.config}/{name}.driver, or set RDMAV_DRIVERS={name}.",
        )
    if is_found(provider.attempts):
        cause = why_not(route.case, provider.attempts, install)
        return cause._replace(text=f"the {name} provider cannot load, since {cause.text}")
    wanted = f"lib{name}-rdmav{verbs.abi or 'NN'}.so"
    tried = [line("tried", attempt.name) for attempt in provider.attempts]
    there = next((path for path in provider.files if base(path) == wanted), None)
    if there:
        fix = f"Add {posixpath.dirname(there)} to LD_LIBRARY_PATH"
        fix += "." if provider.listed_by else f", and set RDMAV_DRIVERS={name}."
        return Cause(
            f"libibverbs does not look for the {name} provider in {posixpath.dirname(there)}",
            fix,
            tried,
        )
    working = [each.name for each in verbs.providers.values() if each.works]
    hint = " For other adapters, name theirs with `providers` in the matrix." if working else ""
    has = [line("has", listed(working, 20))] if working else []
    return Cause(f"the {name} provider, {wanted}, is not installed", install + hint, tried + has)


def _with_way_out(route: FabricRoute, verbs: Verbs, names: Sequence[str], cause: Cause) -> Cause:
    """If a later libibverbs has the providers, the fix is to let that one load."""
    evidence = [
        *_evidence(route, verbs),
        *(detail for detail in cause.evidence if detail.label != "loads"),
    ]
    hidden = route.network.hidden if verbs is route.network.verbs else ()
    other = next((each for each in hidden if _serves(each, names)), None)
    if other is None or other.copy is None or verbs.copy is None:
        return cause._replace(evidence=evidence)
    better = other.copy
    if _by_variable(route, verbs):
        fix = f"Unset NCCL_IBVERBS_LIB, so that {better.path} loads."
    elif (verbs.name, other.name) == ("libibverbs.so", "libibverbs.so.1"):
        link = posixpath.join(verbs.copy.folder or posixpath.dirname(verbs.copy.path), verbs.name)
        fix = f"{route.network.title} tries libibverbs.so first: point {link} at {better.path}, or delete it."
    else:
        fix = prefer(verbs.copy, better)
    return cause._replace(
        fix=fix, evidence=[*evidence, *copies(route.case.facts, [("hidden", better)])]
    )


def _by_variable(route: FabricRoute, verbs: Verbs) -> bool:
    return verbs.name == route.value("NCCL_IBVERBS_LIB")


def _evidence(route: FabricRoute, verbs: Verbs) -> list[Evidence]:
    setting = (
        [line("setting", route.spelt("NCCL_IBVERBS_LIB"))] if _by_variable(route, verbs) else []
    )
    return copies(route.case.facts, [("loads", verbs.copy)] if verbs.copy else []) + setting
