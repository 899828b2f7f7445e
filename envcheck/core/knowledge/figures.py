"""The figures that envcheck measures by itself, and the tier that each needs."""

FIGURES = {
    "copy-to-device": "gpu",
    "copy-to-host": "gpu",
    "nccl-bus-bandwidth": "gpu",
    "rccl-bus-bandwidth": "gpu",
    "gpu-memory": "gpu",
    "nvlinks": "gpu",
    "port-rate": "static",
}
