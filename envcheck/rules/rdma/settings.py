"""Judge the variables that can keep NCCL off the fabric."""

import re
from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome
from envcheck.core.subjects.rdma.data import Fabric
from envcheck.rules.engine.define import finding
from envcheck.rules.rdma.route import FabricRoute

_FALLS_BACK = "silently fall back to TCP"

# The start of a hexadecimal, octal or decimal number that is not 0
_NONZERO_NUMBER = re.compile(r"\s*[-+]?(0[xX]0*[1-9a-fA-F]|0+[1-7]|[1-9])")


def judge_settings(route: FabricRoute) -> Iterator[Finding]:
    """Yield a failure for each variable that keeps NCCL off the declared fabric, or one pass."""
    fabric = route.fabric
    if fabric is None or route.network.unknown:
        return

    effects = _find_harmful_settings(route, fabric)
    if not effects:
        yield route.report_pass(
            "settings", f"No setting prevents {route.nccl} from using {fabric.title}."
        )

    for name, effect in effects.items():
        setting = route.format_setting(name)
        source = route.network.settings[name].file or "the environment"

        message = (
            f"{route.nccl} would {effect} instead of using {fabric.title}, because of {setting}."
        )
        fix = f"Remove {name} from {source}."
        yield finding(name, Outcome.FAIL, message, fix=fix, declared=True)


def _find_harmful_settings(route: FabricRoute, fabric: Fabric) -> dict[str, str]:
    """Return what each harmful variable makes NCCL do, by its name."""
    effects = {}

    network = route.get_setting("NCCL_NET").lower()
    if network == "socket":
        effects["NCCL_NET"] = _FALLS_BACK
    elif network == "ib" and fabric.libfabric:
        effects["NCCL_NET"] = "look for InfiniBand"

    if fabric.libfabric:
        if not is_provider_allowed(route.get_setting("FI_PROVIDER"), fabric.libfabric):
            effects["FI_PROVIDER"] = _FALLS_BACK
    elif is_nonzero(route.get_setting("NCCL_IB_DISABLE")) and not _is_served_by_plugin(route):
        effects["NCCL_IB_DISABLE"] = _FALLS_BACK

    return effects


def _is_served_by_plugin(route: FabricRoute) -> bool:
    """Return whether a plugin that ignores NCCL_IB_DISABLE is enabled and reaches the adapters."""
    plugin = route.plugin
    if plugin is None or not plugin.own_switch or plugin.verbs is None:
        return False

    if route.get_setting("NCCL_NET").lower() == "ib":
        return False
    if is_nonzero(route.get_setting("NCCL_IBEXT_DISABLE")):
        return False

    working = {name for name, provider in plugin.verbs.providers.items() if provider.works}
    return working.issuperset(route.providers)


def is_nonzero(value: str) -> bool:
    """Return whether strtoll reads a value as anything but 0. It reads "true" as 0."""
    return _NONZERO_NUMBER.match(value) is not None


def is_provider_allowed(value: str, provider: str) -> bool:
    """Return whether this value of FI_PROVIDER lets libfabric use a provider.

    The value is a list to choose from or, after a ^, to leave out. "efa;ofi_rxd" names a pair.
    """
    names = re.split("[,;]", value.lower().lstrip("^"))
    if value.startswith("^"):
        return provider not in names

    names_no_core_provider = all(name.startswith("ofi_") for name in names if name)
    return provider in names or names_no_core_provider
