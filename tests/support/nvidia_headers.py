"""NVIDIA's public headers and runtime library, for each major release of CUDA."""

import zipfile

from tests.support.images import cached, wheel

# The runtime comes first. Its headers include some of the compiler's, in `crt`.
WHEELS = {
    11: (
        "nvidia-cuda-runtime-cu11==11.8.89",
        "nvidia-nvml-dev-cu11==11.8.86",
        "nvidia-cuda-nvcc-cu11==11.8.89",
    ),
    12: (
        "nvidia-cuda-runtime-cu12==12.9.79",
        "nvidia-nvml-dev-cu12==12.9.79",
        "nvidia-cuda-nvcc-cu12==12.9.86",
    ),
    13: (
        "nvidia-cuda-runtime==13.5.76",
        "nvidia-nvml-dev==13.5.79",
        "nvidia-cuda-crt==13.5.79",
        "nvidia-cuda-profiler-api==13.5.76",
    ),
}


def cuda_files(major):
    """Return a directory with the release's `include`, and a `lib` that holds libcudart."""

    def unpack(directory):
        for requirement in WHEELS[major]:
            with zipfile.ZipFile(wheel(requirement)) as archive:
                _unpack_headers_and_libraries(archive, directory)

    return cached("cuda-files-" + "-".join(WHEELS[major]), unpack)


def _unpack_headers_and_libraries(archive, directory):
    for member in archive.namelist():
        name = member.split("/", 2)[-1]  # less nvidia/PACKAGE/
        if name.endswith(".h") or name.startswith("lib/libcudart.so"):
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.read(member))
