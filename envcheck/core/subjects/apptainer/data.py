"""What Apptainer and Singularity put into a container.

Sources: apptainer/apptainer, etc/nvliblist.conf, internal/pkg/util/fs/files/action_script.sh,
internal/pkg/build/sources/99-base.sh, CHANGELOG.md (1.5.0) and issue 945. Read on 2026-12-25.
"""

from __future__ import annotations

ENV_DIRECTORY = "/.singularity.d/env"
HOST_LIBS_DIRECTORY = "/.singularity.d/libs"  # where --nv and --rocm put the host's libraries
# By default the host's are mounted over the image's
HOST_MOUNTED_DIRECTORIES = (
    "/tmp",
    "/var/tmp",
)

# What --nv takes from the host's distribution, and so is built for the host's glibc. NVIDIA's own
# libraries need only an old glibc.
DISTRIBUTION_LIBRARIES = (
    "libEGL",
    "libGL",
    "libGLESv1_CM",
    "libGLESv2",
    "libGLX",
    "libGLdispatch",
    "libOpenCL",
    "libOpenGL",
)
HOST_GLIBC = "2.34"  # what those need on Ubuntu 22.04
