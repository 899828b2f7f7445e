"""Doubles of NVML and AMD SMI.

They read these from the file that DOUBLE_FILE names (as NAME=value), or else from the environment.
A list has a value for each GPU, and its last stands for the rest.

    DOUBLE_GPUS                 how many GPUs there are; 1 by default
    DOUBLE_NVML_FAULT           CALL:WHAT or CALL:WHAT@GPU, where WHAT is an error code, `crash`,
                                `hang`, `exitcrash` or `sleepSECONDS`
    DOUBLE_NVML_DRIVER, _CUDA   550.54.15 and 12040 by default
    DOUBLE_NVML_MODEL           a list: 0 for an H100 SXM, 1 for an A100 SXM, 2 for an A100 PCIe
    DOUBLE_NVML_ECC             a list: uncorrected errors
    DOUBLE_NVML_REMAP           a list: 1 for a pending remapping, 2 for a failed one
    DOUBLE_NVML_MIG             a list: instances, or -1 where MIG is off
    DOUBLE_NVML_LINKS           a list: active NVLinks, or -1 where there are none
    DOUBLE_NVML_FABRIC, _FABRIC_STATUS   lists: nvmlGpuFabricState_t and nvmlReturn_t
    DOUBLE_NVML_FABRIC_MASK, _FABRIC_SUMMARY   lists: the fabric's health
    DOUBLE_NVML_FABRIC_VERSION  the newest version of nvmlGpuFabricInfoV_t that the driver knows;
                                3 by default
    DOUBLE_NVML_RECOVERY        a list: nvmlDeviceGpuRecoveryAction_t, or -1 where the driver lacks
                                that field
    DOUBLE_NVML_RETIRING        a list: 1 where a page waits for its retirement
    DOUBLE_AMDSMI_FAULT, _ECC   as for NVML
    DOUBLE_AMDSMI_LOCK          a file that stands for its locks in /dev/shm
"""

import re
import zipfile
from pathlib import Path

from tests.support.doubles import HERE, build, headers
from tests.support.images import wheel

NVML_HEADER = "nvidia-nvml-dev==13.5.79"


def nvml(folder):
    return build(folder, "libnvidia-ml.so.1", "nvml.c", "-isystem", headers(NVML_HEADER))


def amd_smi(home):
    """A ROCm folder with PyPI's real binding where ROCm puts its own, over the double."""
    share = Path(home, "share/amd_smi")
    with zipfile.ZipFile(wheel("amdsmi==7.0.2")) as archive:
        archive.extractall(share)
    bound = set(re.findall(r"\.so'\]\.(\w+)", (share / "amdsmi/amdsmi_wrapper.py").read_text()))
    rest = sorted(bound - set(re.findall(r"\w+", (HERE / "amd_smi.c").read_text())))
    aliases = [f"-Wl,--defsym={name}=not_supported" for name in rest]
    return build(Path(home, "lib"), "libamd_smi.so", "amd_smi.c", *aliases)
