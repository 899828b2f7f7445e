"""The figures that envcheck measures by itself, and the tier that each needs."""

FIGURES = {
    "copy-to-device": "gpu",
    "copy-to-host": "gpu",
    "nccl-bus-bandwidth": "gpu",
}
