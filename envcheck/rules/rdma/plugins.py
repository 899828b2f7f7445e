"""Judge NCCL's network plugin."""

from collections.abc import Iterator

from envcheck.core.facts.rdma import Network, Plugin
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.subjects.rdma.data import PLUGIN_BY_NAME_SINCE, PLUGIN_BY_SUFFIX_SINCE
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.wording import base_name, copy_lines, format_list
from envcheck.rules.rdma.obstacles import HOST_MOUNT_HINT, Obstacle, explain_attempts, has_candidate
from envcheck.rules.rdma.route import FabricRoute

_SUBJECT = "plugin"
_VARIABLE = "NCCL_NET_PLUGIN"


def judge_plugin(route: FabricRoute) -> Iterator[Finding]:
    """Yield a verdict if a plugin is loaded, selected or needed."""
    if route.network.unknown:
        if route.needs_plugin:
            yield route.report_unreadable(_SUBJECT)
        return

    plugin = route.plugin
    if plugin:
        yield _judge_loaded_plugin(route, plugin)
    elif route.needs_plugin:
        yield route.report_failure(_SUBJECT, _explain_no_plugin(route))
    elif _is_plugin_selected(route):
        effect = (
            f"{route.nccl} would skip its network plugin, "
            "and use its own verbs or silently fall back to TCP"
        )
        yield route.report_warning(_SUBJECT, effect, _explain_no_plugin(route))


def _is_plugin_selected(route: FabricRoute) -> bool:
    """Return whether the variable names a plugin, or one is there under the default name."""
    plugins = route.network.plugins
    if not plugins:
        return False
    return bool(route.get_setting(_VARIABLE)) or has_candidate(plugins[0].attempts)


def _judge_loaded_plugin(route: FabricRoute, plugin: Plugin) -> Finding:
    obstacle = _check_supports_fabric(route, plugin)
    if obstacle:
        return route.report_failure(_SUBJECT, obstacle)

    message = f"{route.nccl} loads the plugin {plugin.attempts[-1].name}."
    return route.report_pass(_SUBJECT, message, _describe_plugin(route, plugin))


def _check_supports_fabric(route: FabricRoute, plugin: Plugin) -> Obstacle | None:
    """Return why a plugin that loads cannot reach the declared fabric, if it cannot."""
    fabric = route.fabric
    if fabric is None or not route.needs_plugin:
        return None

    libfabric = plugin.libfabric
    if libfabric is None and plugin.links_verbs:
        clause = (
            "the plugin that it finds is for InfiniBand, "
            f"and {fabric.title} needs one that uses libfabric"
        )
        fix = f"Install aws-ofi-nccl, and point {_VARIABLE} to it."
        return Obstacle(clause, fix, _describe_plugin(route, plugin))

    provider = fabric.libfabric
    if libfabric and libfabric.providers is not None and provider not in libfabric.providers:
        clause = (
            f"the plugin loads {libfabric.path}, which was built without the {provider} provider"
        )
        fix = f"Put a libfabric with {fabric.title} support first on the search path."
        return Obstacle(clause, f"{fix} {HOST_MOUNT_HINT}", _describe_plugin(route, plugin))

    return None


def _explain_no_plugin(route: FabricRoute) -> Obstacle:
    """Return why NCCL ends up without a plugin."""
    network = route.network
    if not network.plugins and _VARIABLE in network.settings:
        clause = f"{route.format_setting(_VARIABLE)} turns plugins off"
        return Obstacle(clause, f"Remove {_VARIABLE}, or point it to the plugin.")
    if not network.plugins:
        return Obstacle(
            "this release does not support network plugins", f"Upgrade {network.title}."
        )

    plugin = _choose_plugin_to_explain(network)
    if plugin.attempts[-1].loads:
        return _explain_interface_mismatch(route, plugin)

    if route.needs_plugin:
        install_fix = "Install aws-ofi-nccl."
    else:
        install_fix = f"Install the plugin, or remove {_VARIABLE}."

    obstacle = explain_attempts(route.case, plugin.attempts, install_fix)
    if obstacle.problem is None:
        obstacle = _point_to_installed_plugin(route, obstacle)

    if _VARIABLE in network.settings:
        setting = line("setting", route.format_setting(_VARIABLE))
        obstacle = obstacle._replace(evidence=[setting, *obstacle.evidence])

    return obstacle


def _choose_plugin_to_explain(network: Network) -> Plugin:
    for plugin in network.plugins:
        if has_candidate(plugin.attempts):
            return plugin
    return network.plugins[0]


def _explain_interface_mismatch(route: FabricRoute, plugin: Plugin) -> Obstacle:
    offered = f"only version {_list_versions(plugin.offers)}" if plugin.offers else "no version"
    clause = (
        f"{plugin.attempts[-1].name} offers {offered} of ncclNetPlugin, "
        f"and this release accepts {_list_versions(route.network.accepts)}"
    )
    fix = f"Install a release of the plugin that supports {route.nccl}."
    return Obstacle(clause, fix, _describe_plugin(route, plugin))


def _list_versions(versions: tuple[int, ...]) -> str:
    return format_list([str(version) for version in versions], most=12)


def _point_to_installed_plugin(route: FabricRoute, obstacle: Obstacle) -> Obstacle:
    """Return the obstacle with a better fix, if a plugin is installed under another name."""
    paths = _list_plugin_files(route.case)
    if not paths:
        return obstacle

    selected_name = base_name(route.get_setting(_VARIABLE))
    likely = [path for path in paths if base_name(path) == selected_name or "ofi" in path]
    fix = _suggest_selecting(route.network, (likely or paths)[0])

    others = [file_line("other", path) for path in paths]
    return obstacle._replace(fix=fix, evidence=[*obstacle.evidence, *others])


def _list_plugin_files(case: Case) -> list[str]:
    """Return the target's plugins, and only the unversioned names if there are any."""
    if case.facts.rdma is None:
        return []

    paths = list(case.facts.rdma.plugin_files)
    unversioned = [path for path in paths if path.endswith(".so")]
    return unversioned or paths


def _suggest_selecting(network: Network, path: str) -> str:
    release = version_numbers(network.version)[:2]
    if len(release) < 2 or release >= PLUGIN_BY_NAME_SINCE:
        return f"Set {_VARIABLE}={path}."

    default_stem = f"lib{network.title.lower()}-net"
    if release >= PLUGIN_BY_SUFFIX_SINCE:
        limit = f"accepts {_VARIABLE} only as the x in {default_stem}-x.so"
    else:
        limit = f"does not read {_VARIABLE}"

    return (
        f"This release {limit}: leave it unset, "
        f"and make {path} available as {default_stem}.so on the library search path."
    )


def _describe_plugin(route: FabricRoute, plugin: Plugin) -> list[Evidence]:
    rows = [
        ("loads", attempt.copy) for attempt in plugin.attempts if attempt.loads and attempt.copy
    ]

    evidence = copy_lines(route.case.facts, rows)
    if plugin.libfabric:
        evidence.append(file_line("with", plugin.libfabric.path))

    return evidence
