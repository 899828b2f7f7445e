"""A cluster's settings, and a torch that can all-reduce."""

OF_A_CLUSTER = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOBID": "7",
    "SLURM_NODELIST": "localhost",
    "SLURM_STEP_ID": "0",
    "SLURM_TASKS_PER_NODE": "1",
    "PMI_RANK": "5",
    "PMI_SIZE": "8",
    "PMI_FD": "77",
    "PMIX_RANK": "5",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_btl_tcp_if_include": "ib0",
    "OMPI_MCA_mtl": "ofi",
    "FI_PROVIDER": "efa",
    "UCX_TLS": "rc",
    "UCX_NET_DEVICES": "mlx5_0:1",
    "TMPDIR": "/scratch/absent",
}
DISTRIBUTED = """
import os
IMPORTER = os.getpid()
is_available = is_gloo_available = lambda: {available}
def init_process_group(backend, init_method, rank, world_size):
    assert backend == "gloo" and init_method.startswith("file://")
    assert os.environ["GLOO_SOCKET_IFNAME"] == "lo"
    {start}
get_rank, get_world_size = lambda: int(os.environ["RANK"]), lambda: 2
def all_reduce(tensor):
    tensor[:] = [value / (get_rank() + 1) * {total} for value in tensor]
"""
TENSOR = (
    "class tensor(list):\n    def __init__(self, values, device=0): self[:] = values\n"
    "    tolist = list.copy\n"
)
