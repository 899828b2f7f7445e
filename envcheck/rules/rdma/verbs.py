"""Find and judge the libibverbs that NCCL uses."""

from collections.abc import Iterator, Sequence

from envcheck.core.facts.rdma import Plugin, Verbs
from envcheck.core.findings import Evidence, Finding, line
from envcheck.model.wording import copy_lines, describe_library
from envcheck.rules.rdma.obstacles import Obstacle, explain_attempts
from envcheck.rules.rdma.route import FabricRoute

_SUBJECT = "libibverbs"
_VARIABLE = "NCCL_IBVERBS_LIB"
_INSTALL_FIX = "Install libibverbs1 and ibverbs-providers (rdma-core on RHEL and conda-forge)."


def judge_library(route: FabricRoute) -> Iterator[Finding]:
    """Yield whether NCCL can open libibverbs, on a fabric that it reaches through verbs."""
    if route.fabric is None or route.needs_plugin or route.entry_fails_on_verbs:
        return

    verbs = find_verbs(route)
    if route.network.unknown:
        yield route.report_unreadable(_SUBJECT)
    elif verbs is None or verbs.copy is None:
        obstacle = explain_attempts(route.case, route.network.attempts, _INSTALL_FIX)
        yield route.report_failure(_SUBJECT, obstacle)
    elif not verbs.genuine:
        yield route.report_failure(_SUBJECT, _explain_other_library(route, verbs, verbs.copy.path))
    else:
        message = (
            f"{route.nccl} opens {describe_library(route.case.facts, verbs.copy.path)} as "
            f"{verbs.name}."
        )
        yield route.report_pass(_SUBJECT, message, describe_verbs(route, verbs))


def _explain_other_library(route: FabricRoute, verbs: Verbs, path: str) -> Obstacle:
    clause = f"it opens {verbs.name} first, which resolves to {path} and is not libibverbs"

    fix = f"Delete that {verbs.name}."
    if is_chosen_by_variable(route, verbs):
        fix = f"Unset {_VARIABLE}."

    return Obstacle(clause, fix, describe_verbs(route, verbs))


def find_verbs(route: FabricRoute) -> Verbs | None:
    """Return the libibverbs through which NCCL would reach the adapters.

    A plugin comes before NCCL's own transport, which takes over if the plugin finds no adapter.
    """
    plugin = route.plugin
    if route.needs_plugin:
        if plugin and _has_fabric_provider(route, plugin):
            return plugin.verbs
        return None

    if route.fabric is None or plugin is None or not plugin.links_verbs:
        return route.network.verbs

    if plugin.verbs and has_working_providers(plugin.verbs, route.providers):
        return plugin.verbs
    return route.network.verbs


def _has_fabric_provider(route: FabricRoute, plugin: Plugin) -> bool:
    """Return whether the plugin's libfabric is known to have the provider of the fabric."""
    if route.fabric is None or plugin.libfabric is None:
        return False
    return route.fabric.libfabric in (plugin.libfabric.providers or ())


def has_working_providers(verbs: Verbs, names: Sequence[str]) -> bool:
    return all(name in verbs.providers and verbs.providers[name].works for name in names)


def is_chosen_by_variable(route: FabricRoute, verbs: Verbs) -> bool:
    """Return whether NCCL_IBVERBS_LIB names this libibverbs."""
    return verbs.name == route.get_setting(_VARIABLE)


def describe_verbs(route: FabricRoute, verbs: Verbs) -> list[Evidence]:
    """Return the lines that say which libibverbs loads, and why."""
    evidence = []
    if verbs.copy:
        evidence += copy_lines(route.case.facts, [("loads", verbs.copy)])
    if is_chosen_by_variable(route, verbs):
        evidence.append(line("setting", route.format_setting(_VARIABLE)))

    return evidence
