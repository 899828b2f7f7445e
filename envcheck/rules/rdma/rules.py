"""Rules about whether NCCL reaches the declared fabric, and the verbs libraries belong together."""

from collections.abc import Callable, Iterator

from envcheck.core.findings import Finding, Outcome, line
from envcheck.model.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.rdma.consumers import judge_consumers
from envcheck.rules.rdma.plugins import judge_plugin
from envcheck.rules.rdma.providers import judge_provider_abi, judge_provider_presence
from envcheck.rules.rdma.route import FabricRoute, find_routes, get_fabric
from envcheck.rules.rdma.settings import judge_settings
from envcheck.rules.rdma.verbs import judge_library


@rule("verbs-library", tags=[Tag.FABRIC])
def verbs_library(case: Case) -> Iterator[Finding]:
    """NCCL cannot open libibverbs, and would silently use TCP on InfiniBand or RoCE.

    Cause: The library or one that it needs is missing or not on the library search path, or
    `libibverbs.so`, which NCCL tries before `libibverbs.so.1`, resolves to a different library.
    Only checked where the matrix has a `fabric`.

    Fix: Install libibverbs1 and ibverbs-providers (rdma-core on RHEL and conda-forge), or correct
    the symlink.
    """
    yield from _judge_routes(case, judge_library)
    yield from _report_not_examined(case, "libibverbs", through_plugin=False)


@rule("verbs-provider", tags=[Tag.FABRIC])
def verbs_provider(case: Case) -> Iterator[Finding]:
    """libibverbs does not load the adapters' provider, so NCCL sees none and silently uses TCP.

    Cause: The provider or a library that it needs is missing, or no `.driver` file lists it in the
    directory that this libibverbs was built to read. The provider is mlx5, or efa on EFA, unless
    the matrix has `providers`.

    Fix: Install ibverbs-providers (libibverbs on RHEL, rdma-core on conda-forge), or set
    RDMAV_DRIVERS.
    """  # noqa: E501, RUF100 (the summary has to be one line)
    yield from _judge_routes(case, judge_provider_presence)


@rule("verbs-abi", tags=[Tag.FABRIC])
def verbs_abi(case: Case) -> Iterator[Finding]:
    """Pieces of the verbs stack come from different releases.

    Cause: libibverbs opens only providers of its own private ABI, the NN of `libmlx5-rdmavNN.so`.
    Installing OFED, conda's rdma-core or the host's files over part of another stack mixes them. Or
    a library was built against another stack, and needs a symbol version such as MLX5_OFED. With no
    `fabric`, this is only a warning.

    Fix: Take libibverbs and its providers from one release, and rebuild what was linked against
    another.
    """
    yield from _judge_routes(case, judge_provider_abi)
    yield from judge_consumers(case)


@rule("network-plugin", tags=[Tag.FABRIC])
def network_plugin(case: Case) -> Iterator[Finding]:
    """NCCL cannot use its network plugin, without which it silently uses TCP on EFA and Slingshot.

    Cause: The plugin that NCCL_NET_PLUGIN selects (by default libnccl-net.so) or a library that it
    needs is not found, it has no interface version in common with NCCL, or its libfabric lacks the
    fabric's provider. On other fabrics, or with no fabric, a plugin that is selected and cannot be
    used is a warning.

    Fix: Install aws-ofi-nccl with the fabric's libfabric, and put both on the library search path.
    """
    yield from _judge_routes(case, judge_plugin)
    yield from _report_not_examined(case, "plugin", through_plugin=True)


@rule("network-setting", tags=[Tag.FABRIC])
def network_setting(case: Case) -> Iterator[Finding]:
    """A setting prevents NCCL from using the declared fabric.

    Cause: NCCL_IB_DISABLE=1, NCCL_NET=Socket or an FI_PROVIDER without the fabric's provider is
    left in the environment, /etc/nccl.conf or ~/.nccl.conf, often from debugging.

    Fix: Remove the setting.
    """
    yield from _judge_routes(case, judge_settings)


def _judge_routes(case: Case, judge: Callable[[FabricRoute], Iterator[Finding]]) -> list[Finding]:
    """Return the worst verdict on each subject, as several entry points may each load an NCCL."""
    verdicts: list[Finding] = []
    for route in find_routes(case):
        verdicts += judge(route)

    worst_by_subject: dict[str, Finding] = {}
    for verdict in sorted(verdicts, key=lambda verdict: verdict.outcome.rank):
        worst_by_subject.setdefault(verdict.subject, verdict)

    return list(worst_by_subject.values())


def _report_not_examined(case: Case, subject: str, *, through_plugin: bool) -> Iterator[Finding]:
    """Yield an `unknown` if the facts have no route, and the fabric is reached in this way."""
    fabric = get_fabric(case)
    if fabric is None or bool(fabric.libfabric) != through_plugin or find_routes(case):
        return

    yield finding(
        subject=subject,
        outcome=Outcome.UNKNOWN,
        message=(
            f"Cannot determine whether NCCL can use {fabric.title}: "
            "the network libraries were not inspected."
        ),
        evidence=[line("unseen", reason) for reason in case.facts.unseen("rdma")],
        fix="Inspect the target again.",
        declared=True,
    )
