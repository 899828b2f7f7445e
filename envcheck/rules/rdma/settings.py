"""Variables that keep NCCL off the fabric."""

import re
from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.rules.engine.define import finding
from envcheck.rules.rdma.route import FabricRoute


def judge_settings(route: FabricRoute) -> Iterator[Finding]:
    if route.fabric is None or route.network.unknown:
        return
    title = route.fabric.title
    effects = dict(_effects(route, route.fabric.libfabric))
    for name, effect in effects.items():
        file = route.network.settings[name].file
        message = (
            f"{route.nccl} would {effect} in place of {title}, because of {route.spelt(name)}."
        )
        fix = f"Remove {name} from {file or 'the environment'}."
        yield finding(name, Outcome.FAIL, message, (), fix, declared=True)
    if not effects:
        yield route.holds("settings", f"No setting keeps {route.nccl} off {title}.")


def _effects(route: FabricRoute, provider: str) -> Iterator[tuple[str, str]]:
    falls_back = "silently fall back to TCP"
    chosen = route.value("NCCL_NET").lower()
    if chosen == "socket":
        yield "NCCL_NET", falls_back
    elif provider and chosen == "ib":
        yield "NCCL_NET", "look for InfiniBand"
    if not provider and is_nonzero(route.value("NCCL_IB_DISABLE")) and not _plugin_serves(route):
        yield "NCCL_IB_DISABLE", falls_back
    if provider and not admits(route.value("FI_PROVIDER"), provider):
        yield "FI_PROVIDER", falls_back


def _plugin_serves(route: FabricRoute) -> bool:
    """Whether a plugin that does not read NCCL_IB_DISABLE reaches the adapters, and is left to."""
    plugin = route.plugin
    if (
        not (plugin and plugin.own_switch and plugin.verbs)
        or route.value("NCCL_NET").lower() == "ib"
    ):
        return False
    working = {name for name, provider in plugin.verbs.providers.items() if provider.works}
    return working.issuperset(route.providers) and not is_nonzero(route.value("NCCL_IBEXT_DISABLE"))


def is_nonzero(value: str) -> bool:
    """As strtoll reads it: "true" is 0."""
    return re.match(r"\s*[-+]?(0[xX]0*[1-9a-fA-F]|0+[1-7]|[1-9])", value) is not None


def admits(value: str, provider: str) -> bool:
    """FI_PROVIDER is a list to choose from or, after a ^, to leave out. "efa;ofi_rxd" names a pair."""
    names = re.split("[,;]", value.lower().lstrip("^"))
    if value.startswith("^"):
        return provider not in names
    return provider in names or all(name.startswith("ofi_") for name in names if name)
