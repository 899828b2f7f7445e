"""Whether NCCL gets to the declared fabric, and whether the verbs libraries belong together."""

from collections.abc import Iterator

from envcheck.core.findings import Finding, Outcome, line
from envcheck.core.subjects.rdma.data import FABRICS
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.rdma.consumers import judge_consumers
from envcheck.rules.rdma.plugins import judge_plugins
from envcheck.rules.rdma.route import routes
from envcheck.rules.rdma.settings import judge_settings
from envcheck.rules.rdma.verbs import judge_library, judge_providers


@rule("verbs-library", tags=[Tag.FABRIC])
def verbs_library(case: Case) -> Iterator[Finding]:
    """NCCL cannot open libibverbs, and would silently use TCP on InfiniBand or RoCE.

    Cause: The library or one that it needs is absent or on no search path, or `libibverbs.so`, which NCCL
    tries before `libibverbs.so.1`, leads to something else. Only checked where the matrix has a `fabric`.

    Fix: Install libibverbs1 and ibverbs-providers (rdma-core on RHEL and conda-forge), or correct the link.
    """
    yield from _worst(found for route in routes(case) for found in judge_library(route))
    yield from _unseen(case, "libibverbs", through_plugin=False)


@rule("verbs-provider", tags=[Tag.FABRIC])
def verbs_provider(case: Case) -> Iterator[Finding]:
    """libibverbs does not load the driver of the fabric's adapters, so NCCL sees none and silently uses TCP.

    Cause: The provider or a library that it needs is absent, or no `.driver` file lists it in the folder that
    this libibverbs was built to read. The provider is mlx5, or efa on EFA, unless the matrix has `providers`.

    Fix: Install ibverbs-providers (libibverbs on RHEL, rdma-core on conda-forge), or set RDMAV_DRIVERS.
    """
    yield from _worst(
        found for route in routes(case) for found in judge_providers(route, mismatched=False)
    )


@rule("verbs-abi", tags=[Tag.FABRIC])
def verbs_abi(case: Case) -> Iterator[Finding]:
    """Pieces of the verbs stack come from different releases.

    Cause: libibverbs opens only providers of its own private ABI, the NN of `libmlx5-rdmavNN.so`. Installing
    OFED, conda's rdma-core or the host's files over part of another stack mixes them. Or a library was built
    against another stack, and needs a symbol version such as MLX5_OFED. With no `fabric`, this only warns.

    Fix: Take libibverbs and its providers from one release, and rebuild what was linked against another.
    """
    yield from _worst(
        found for route in routes(case) for found in judge_providers(route, mismatched=True)
    )
    yield from judge_consumers(case)


@rule("network-plugin", tags=[Tag.FABRIC])
def network_plugin(case: Case) -> Iterator[Finding]:
    """NCCL cannot use its network plugin, without which it silently uses TCP on EFA and Slingshot.

    Cause: The plugin that NCCL_NET_PLUGIN selects (by default libnccl-net.so) or a library that it needs is
    not found, it has no interface version in common with NCCL, or its libfabric lacks the fabric's provider.
    On other fabrics, and with none, a plugin that is selected and cannot be used is a warning.

    Fix: Install aws-ofi-nccl with the fabric's libfabric, and put both on the library search path.
    """
    yield from _worst(found for route in routes(case) for found in judge_plugins(route))
    yield from _unseen(case, "plugin", through_plugin=True)


@rule("network-setting", tags=[Tag.FABRIC])
def network_setting(case: Case) -> Iterator[Finding]:
    """A setting keeps NCCL off the declared fabric.

    Cause: NCCL_IB_DISABLE=1, NCCL_NET=Socket or an FI_PROVIDER without the fabric's provider is left in the
    environment, /etc/nccl.conf or ~/.nccl.conf, often from debugging.

    Fix: Remove the setting.
    """
    yield from _worst(found for route in routes(case) for found in judge_settings(route))


def _worst(findings: Iterator[Finding]) -> Iterator[Finding]:
    """One finding for each subject, though several entry points may each load an NCCL."""
    worst: dict[str, Finding] = {}
    for found in sorted(findings, key=lambda each: each.outcome.rank):
        worst.setdefault(found.subject, found)
    return iter(worst.values())


def _unseen(case: Case, subject: str, through_plugin: bool) -> Iterator[Finding]:
    fabric = FABRICS.get(case.matrix.fabric or "")
    if fabric and bool(fabric.libfabric) == through_plugin and not routes(case):
        reasons = [line("unseen", reason) for reason in case.facts.unseen("rdma")]
        message = f"Whether NCCL can use {fabric.title} is not known: the network libraries were not looked at."
        yield finding(
            subject, Outcome.UNKNOWN, message, reasons, "Inspect the target again.", declared=True
        )
