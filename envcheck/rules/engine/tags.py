"""The groups that a rule can belong to. Other code asks for a tag, and keeps no list of rule names."""

from enum import Enum, auto


class Tag(Enum):
    INSTALLATION = (
        auto()
    )  # the installation itself is wrong, so its failures are listed before all others
    LOADING = auto()  # it reports problems of the dynamic loader
    IMPORTS = auto()  # it judges whether Python starts and imports, apart from those problems
    BACKGROUND = (
        auto()
    )  # it passes on a bare operating system too, so its verdict says nothing about a job
    ACCELERATOR = (
        auto()
    )  # it judges the matrix's `accelerator`, even where no framework or runtime shows one
    VERSIONS = auto()  # its failure says that a version moved, and not that something broke
    MULTINODE = auto()  # it judges a run across nodes, which the facts of those nodes do not hold

    # A failure of these is a reason why a real run on the GPUs fails.
    DRIVER_MISMATCH = auto()  # libcuda does not fit the kernel module
    GPU_CODE = auto()  # a host's driver or GPU cannot run the target's code
    LAUNCH_LIMITS = auto()  # the job has too little shared or locked memory
    FABRIC = auto()  # NCCL cannot use the fabric
