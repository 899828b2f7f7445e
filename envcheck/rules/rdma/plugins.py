"""NCCL's network plugin."""

from collections.abc import Iterator

from envcheck.core.facts.rdma import Plugin
from envcheck.core.findings import Evidence, Finding, file_line, line
from envcheck.core.subjects.rdma.data import PLUGIN_BY_NAME, PLUGIN_BY_SUFFIX
from envcheck.core.version import numbers
from envcheck.model.wording import base, copies, listed
from envcheck.rules.rdma.route import HOST_MOUNTS, Cause, FabricRoute, is_found, why_not

SUBJECT = "plugin"
VARIABLE = "NCCL_NET_PLUGIN"


def judge_plugins(route: FabricRoute) -> Iterator[Finding]:
    if route.network.unknown:
        yield from [route.unseen(SUBJECT)] if route.needs_plugin else []
        return
    plugin = route.plugin
    cause = _wrong_fabric(route, plugin) if plugin else _unusable(route)
    if plugin and cause is None:
        yield route.holds(
            SUBJECT,
            f"{route.nccl} loads the plugin {plugin.attempts[-1].name}.",
            _loads(route, plugin),
        )
    elif cause and route.needs_plugin:
        yield route.fails(SUBJECT, cause)
    elif cause and _is_selected(route):
        effect = f"{route.nccl} would pass over its network plugin, and use its own verbs or silently fall back to TCP"
        yield route.warns(SUBJECT, effect, cause)


def _is_selected(route: FabricRoute) -> bool:
    """By the variable, or by being there under the default name."""
    plugins = route.network.plugins
    return bool(plugins) and (bool(route.value(VARIABLE)) or is_found(plugins[0].attempts))


def _unusable(route: FabricRoute) -> Cause:
    network = route.network
    if not network.plugins and VARIABLE in network.settings:
        return Cause(
            f"{route.spelt(VARIABLE)} turns plugins off",
            f"Remove {VARIABLE}, or make it name the plugin.",
        )
    if not network.plugins:
        return Cause("this release takes no network plugin", f"Upgrade {network.title}.")
    plugin = next((each for each in network.plugins if is_found(each.attempts)), network.plugins[0])
    setting = [line("setting", route.spelt(VARIABLE))] if VARIABLE in network.settings else []
    if plugin.attempts[-1].loads:
        offers = (
            f"offers only version {_versions(plugin.offers)}"
            if plugin.offers
            else "offers no version"
        )
        text = f"{plugin.attempts[-1].name} {offers} of ncclNetPlugin, and it takes {_versions(network.accepts)}"
        return Cause(
            text,
            f"Install a release of the plugin that supports {route.nccl}.",
            _loads(route, plugin),
        )
    install = (
        "Install aws-ofi-nccl."
        if route.needs_plugin
        else f"Install the plugin, or remove {VARIABLE}."
    )
    cause = why_not(route.case, plugin.attempts, install)
    if cause.problem is None:
        cause = _misnamed(route, cause)
    return cause._replace(evidence=[*setting, *cause.evidence])


def _misnamed(route: FabricRoute, cause: Cause) -> Cause:
    files = route.case.facts.rdma.plugin_files if route.case.facts.rdma else ()
    files = tuple(path for path in files if path.endswith(".so")) or files
    if not files:
        return cause
    path = next(
        (each for each in files if base(each) == base(route.value(VARIABLE)) or "ofi" in each),
        files[0],
    )
    release = numbers(route.network.version)[:2]
    default = f"lib{route.network.title.lower()}-net.so"
    if len(release) < 2 or release >= PLUGIN_BY_NAME:
        fix = f"Set {VARIABLE}={path}."
    else:
        reads = (
            f"takes {VARIABLE} only as the x of {default[:-3]}-x.so"
            if release >= PLUGIN_BY_SUFFIX
            else ""
        )
        fix = (
            f"This release {reads or f'does not read {VARIABLE}'}: "
            f"leave it unset, and make {path} available as {default} on the library search path."
        )
    return cause._replace(
        fix=fix, evidence=[*cause.evidence, *(file_line("other", each) for each in files)]
    )


def _wrong_fabric(route: FabricRoute, plugin: Plugin) -> Cause | None:
    if route.fabric is None or not route.needs_plugin:
        return None
    libfabric, wanted, title = plugin.libfabric, route.fabric.libfabric, route.fabric.title
    if libfabric is None and plugin.links_verbs:
        text = f"the plugin that it finds is one for InfiniBand, and {title} needs one that uses libfabric"
        return Cause(
            text, f"Install aws-ofi-nccl, and make {VARIABLE} name it.", _loads(route, plugin)
        )
    if libfabric and libfabric.providers is not None and wanted not in libfabric.providers:
        text = f"the plugin loads {libfabric.path}, which was built without the {wanted} provider"
        fix = f"Put a libfabric with {title} support first on the search path. {HOST_MOUNTS}"
        return Cause(text, fix, _loads(route, plugin))
    return None


def _loads(route: FabricRoute, plugin: Plugin) -> list[Evidence]:
    rows = [
        ("loads", attempt.copy) for attempt in plugin.attempts if attempt.loads and attempt.copy
    ]
    return copies(route.case.facts, rows) + (
        [file_line("with", plugin.libfabric.path)] if plugin.libfabric else []
    )


def _versions(versions: tuple[int, ...]) -> str:
    return listed([str(version) for version in versions], 12)
