"""The variables that keep a two-rank test on one machine, and how NCCL logs what it chose.

Sources, read on 2026-12-25:

- Open MPI 4.1 and 5.0, MPICH 4.0 to 5.0, Intel MPI 2021, MVAPICH 4.1 and Horovod 0.28, each run
  with only a loopback interface
- NVIDIA/nccl at v2.4.8, v2.7.8, v2.12.12, v2.18.5, v2.27.3 and its head (src/init.cc, src/debug.cc,
  src/transport/)
"""

from __future__ import annotations

import re

from envcheck.core.frameworks.registry import FRAMEWORKS

SCRATCH = "@SCRATCH@"  # ranks_probe.py replaces this with the ranks' temporary directory

# The functions that a library must have for the probe to use it
MPI_CALLS = ("MPI_Init", "MPI_Comm_rank", "MPI_Comm_size", "MPI_Allreduce", "MPI_Finalize")
NCCL_CALLS = (
    "ncclCommInitAll",
    "ncclCommCount",
    "ncclCommUserRank",
    "ncclAllReduce",
    "ncclGroupStart",
    "ncclGroupEnd",
)

FABRIC_DEVICES = ("/dev/infiniband", "/dev/cxi0")

# Variables that tie a process to the allocation or the launcher that envcheck itself runs under, or
# to other machines
ALLOCATION_VARIABLES = re.compile(
    r"(SLURM|SLURMD|PBS|LSB|LSF|SGE|COBALT|LOADL|FLUX|PALS|ALPS|JSM|CSM"
    r"|PMI|HYDRA|I_MPI_HYDRA|I_MPI_PMI)_\w+"
    r"|PMIX_(?!MCA_|INSTALL_|\w+DIR$|PREFIX)\w+"
    r"|OMPI_(COMM_|APP_|UNIVERSE_|NUM_|FIRST_|ARGV|COMMAND)\w*"
    r"|(OMPI|PRTE)_MCA_(ess|ras|plm|rmaps|oob|pmix$"
    r"|(orte|prte)_(hnp|local_daemon|ess|launch|default|precond))\w*"
    r"|(OMPI|PRTE|PMIX)_MCA_\w*if_(in|ex)clude"
    r"|I_MPI_PIN\w*|I_MPI_PMI|MPI_LOCAL\w+|PE_HOSTFILE|MPIEXEC_\w+"
    r"|(LOCAL_|GROUP_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
    + "".join(f"|{framework.job_variables}" for framework in FRAMEWORKS if framework.job_variables)
)

# Variables that select a fabric or a GPU, which the machine that runs the test need not have
HARDWARE_VARIABLES = re.compile(
    r"FI_(?!PROVIDER_PATH)\w+|I_MPI_OFI_PROVIDER"
    r"|MPIR_CVAR_(OFI_USE_PROVIDER|NOLOCAL|CH4_OFI_\w+)"
    r"|OMPI_MCA_(mtl|osc|coll|accelerator|mpi_cuda_support)"
)

# For ranks that are processes of their own, on this machine
SINGLE_NODE_ENV = {
    "TMPDIR": SCRATCH,
    "PYTHONDONTWRITEBYTECODE": "1",
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Open MPI 4 insists on an ssh, though it will never call it.
    "OMPI_MCA_plm_rsh_agent": "/proc/self/exe",
    "OMPI_MCA_orte_tmpdir_base": SCRATCH,
    "OMPI_MCA_btl_vader_backing_directory": SCRATCH,
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers forbid it
    "OMPI_MCA_smsc": "^cma",
    "PMIX_MCA_gds": "hash",
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",  # without a network, the machine's own name often does not resolve
    "I_MPI_HYDRA_BOOTSTRAP": "fork",
    "I_MPI_HYDRA_IFACE": "lo",
    "I_MPI_PIN": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}

# For an all-reduce that is to use neither a GPU nor a fabric
CPU_ONLY_ENV = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic,smcuda",
    "OMPI_MCA_coll_hcoll_enable": "0",
    "OMPI_MCA_coll_ucc_enable": "0",
    "OMPI_MCA_opal_cuda_support": "0",
    "UCX_TLS": "self,sm,tcp",
    "UCX_NET_DEVICES": "lo",
    "I_MPI_FABRICS": "shm",
    "I_MPI_OFFLOAD": "0",
    "MPIR_CVAR_ENABLE_GPU": "0",
    "MV2_USE_CUDA": "0",
    "MV2_USE_ROCM": "0",
    "MVP_ENABLE_GPU": "0",
}

# For an all-reduce across nodes
MULTINODE_ENV = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}

# Makes NCCL log what it chose
NCCL_LOG_ENV = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET",
    "NCCL_DEBUG_FILE": "/dev/stderr",
}

# For an all-reduce on the GPUs of this machine
NCCL_ENV = {
    **NCCL_LOG_ENV,
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_FAMILY": "AF_INET",
    "NCCL_RAS_ENABLE": "0",  # it listens on a fixed port
}
NCCL_UNWANTED_VARIABLES = re.compile(r"NCCL_COMM_ID|NCCL_TOPO_DUMP_FILE|NCCL_GRAPH_DUMP_FILE")

# What a launcher or an MPI prints when the conditions of the test stop it, and the reason to report
SKIP_REASONS = (
    (r"attempt to run as root", "the launcher refuses to run as root"),
    (r"not enough slots", "the launcher has fewer than two slots here"),
    (
        r"getpwuid|[Uu]nable to get the user home|could not.* home directory",
        "this user has no account",
    ),
    (
        r"No space left on device|not enough space|Read-only file system",
        "it needs writable disk space, and there is none",
    ),
    (
        r"gethostbyname failed|unable to get host address"
        r"|[Nn]o network interfaces were found|Network is unreachable"
        r"|No (IB|RDMA|HCA) device|No active HCAs|OFI.*(addrinfo|getinfo).*failed",
        "it needs a network, and the test has only loopback",
    ),
)

# Before 2.6, NCCL does not log "Using network", and only the network that it chose logs "Using".
NCCL_NETWORKS = (
    re.compile(r"NCCL INFO Using network (.+)"),
    re.compile(r"NCCL INFO NET/(\w+) : Using[ \[]"),
)
NCCL_TRANSPORT = re.compile(
    r"NCCL INFO (?:Ring|Channel) .* via (P2P|SHM|NET/[^/\s]+|direct shared memory)"
)
NCCL_WARNING = re.compile(r"NCCL WARN .*")

# The provider of libfabric, as aws-ofi-nccl logs it
NCCL_OFI_PROVIDER = re.compile(r"NCCL INFO NET/OFI Selected [Pp]rovider is (\w+)")
SOCKET_PROVIDERS = ("tcp", "sockets", "udp")
