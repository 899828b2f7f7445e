"""The groups that a rule can belong to. Other code asks for a tag, and lists no rule names."""

from enum import Enum, auto


class Tag(Enum):
    # The installation itself is wrong, so the rule's failures are listed before all others.
    INSTALLATION = auto()

    # The rule reports problems of the dynamic loader.
    LOADING = auto()

    # It judges whether Python starts and imports, apart from those problems.
    IMPORTS = auto()

    # It judges a program that was really run, from tier exec on.
    RUNS = auto()

    # It judges what was run on a GPU, or what that GPU's driver answered.
    ON_GPU = auto()

    # It passes on a bare operating system too, so its verdict says nothing about a job.
    BACKGROUND = auto()

    # It judges the matrix's `accelerator`, even where no framework or runtime shows one.
    ACCELERATOR = auto()

    # Its failure says that a version moved, and not that something broke.
    VERSIONS = auto()

    # It judges a run across nodes, which the facts of those nodes do not hold.
    MULTINODE = auto()

    # A failure of these is a reason why a real run on the GPUs fails.
    DRIVER_MISMATCH = auto()  # libcuda does not fit the kernel module
    GPU_CODE = auto()  # a host's driver or GPU cannot run the target's code
    LAUNCH_LIMITS = auto()  # the job has too little shared or locked memory
    FABRIC = auto()  # NCCL cannot use the fabric
