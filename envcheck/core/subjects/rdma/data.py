"""The components of the RDMA stack, and how NCCL gets to each kind of fabric.

Sources, read on 2026-12-25:

- NVIDIA/nccl at every tag from v2.3.5 to v2.30.7 (src/net.cc, src/plugin/,
  src/misc/{ibvsymbols,param}.cc)
- linux-rdma/rdma-core (libibverbs/{dynamic_driver,init}.c)
- the libfabric of Debian 12 and conda-forge
- Mellanox/nccl-rdma-sharp-plugins (src/ib_plugin.c)
"""

from __future__ import annotations

from typing import NamedTuple

from envcheck.core.components.spec import ComponentSpec

COMPONENTS: tuple[ComponentSpec, ...] = (
    ComponentSpec(
        name="ofed",
        title="OFED",
        source="subject",
        aliases=("mlnx-ofed", "doca-ofed", "mofed"),
        names=("ofed",),
    ),
    ComponentSpec(
        name="rdma-core",
        title="rdma-core",
        source="subject",
        aliases=("libibverbs",),
        names=("libraries",),
    ),
)


class Fabric(NamedTuple):
    title: str
    providers: tuple[str, ...]  # of verbs
    libfabric: str = ""  # the provider of libfabric, where NCCL needs a plugin


FABRICS = {
    "infiniband": Fabric(title="InfiniBand", providers=("mlx5",)),
    "roce": Fabric(title="RoCE", providers=("mlx5",)),
    "efa": Fabric(title="EFA", providers=("efa",), libfabric="efa"),
    "slingshot": Fabric(title="Slingshot", providers=(), libfabric="cxi"),
}

# What a provider that is compiled into libfabric leaves in its constant data. The provider's bare
# name is no use, because it is in every build.
LIBFABRIC_MARKERS = {"efa": rb"\befa_[a-z]+_|libefa\.so", "cxi": rb"\bcxip_|libcxi\.so"}

NCCL_STEMS = ("libnccl", "librccl")

# The first release of NCCL that does each of these. RCCL has the number of the NCCL it follows.
PLUGINS_SINCE = (2, 4)  # opens libnccl-net.so
NET_VARIABLE_SINCE = (2, 10)  # reads NCCL_NET
PLUGIN_BY_SUFFIX_SINCE = (2, 11)  # NCCL_NET_PLUGIN=x means libnccl-net-x.so
PLUGIN_BY_NAME_SINCE = (2, 21)  # tries the value itself first, as a name or a path
CONF_VARIABLE_SINCE = (2, 23)  # NCCL_CONF_FILE stands in for ~/.nccl.conf
PLUGIN_LIST_SINCE = (2, 27)  # NCCL_NET_PLUGIN is a list, with commas
OPENS_MLX5_SINCE = (2, 27)  # opens libmlx5 itself, which thereby registers as a provider
VERBS_VARIABLE_SINCE = (2, 30)  # tries NCCL_IBVERBS_LIB first
HOME_VARIABLE_SINCE = (2, 30)  # "~" is HOME, where it was the account's home
CONF_CRLF_SINCE = (2, 30)  # drops a carriage return at the end of a line of nccl.conf

# The settings that are recorded for each NCCL
NCCL_SETTINGS = (
    "NCCL_IB_DISABLE",
    "NCCL_IBEXT_DISABLE",
    "NCCL_IB_HCA",
    "NCCL_NET",
    "NCCL_NET_PLUGIN",
    "NCCL_IBVERBS_LIB",
    "NCCL_SHM_DISABLE",
    "NCCL_CUMEM_ENABLE",
    "NCCL_CUMEM_HOST_ENABLE",
    "FI_PROVIDER",
)

# The plugin of HPC-X reads this variable in place of NCCL_IB_DISABLE.
HPCX_DISABLE_VARIABLE = rb"NCCL_IBEXT_DISABLE"

VERBS_LIBRARIES = ("libibverbs", "librdmacm", "libibumad", "libmlx4", "libmlx5", "libefa")

# A pattern for the modules that MPI, UCX, libfabric and NVSHMEM open to reach a verbs device
TRANSPORT_MODULES = (
    r"libuct_(ib|rdmacm)\w*"
    r"|mca_(btl_openib|common_verbs)"
    r"|libfabric|lib(verbs|efa)-fi"
    r"|nvshmem_transport_ib\w+"
)
# The libraries that open them
TRANSPORT_USERS = ("libmpi", "libmpich", "libopen-pal", "libuct", "libfabric", "libnvshmem_host")
