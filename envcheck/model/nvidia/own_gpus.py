"""The NVIDIA driver of the inspected machine, and the GPUs that the job sees there."""

from collections.abc import Sequence

from envcheck.core.facts.node import Driver, Gpu
from envcheck.core.facts.target import Facts
from envcheck.core.health.visible_devices import apply_visible_devices
from envcheck.matrix import Matrix
from envcheck.matrix.gpu_names import find_gpu

Models = tuple[str | None, ...]  # None stands for a GPU whose model is not known

_UNKNOWN_MODEL: Models = (None,)


def own_driver(facts: Facts) -> str:
    """Return the driver's version, or nothing. Under WSL and gVisor only NVML tells it."""
    if facts.nvidia and facts.nvidia.kernel_driver:
        return facts.nvidia.kernel_driver

    nvml = _find_nvml_answer(facts)
    return nvml.version if nvml else ""


def visible_models(facts: Facts, matrix: Matrix) -> Models:
    """Return the models of the GPUs that the job sees, each once."""
    nvml = _find_nvml_answer(facts)
    if nvml and all(gpu.model for gpu in nvml.gpus):
        return _models_seen(nvml)

    if facts.nvidia and facts.nvidia.gpus:
        return _predict_models(facts.nvidia.gpus, facts, matrix)
    if facts.nvidia and facts.nvidia.models:
        return facts.nvidia.models
    return _UNKNOWN_MODEL


def _predict_models(gpus: Sequence[Gpu], facts: Facts, matrix: Matrix) -> Models:
    """Apply CUDA_VISIBLE_DEVICES to the GPUs in /proc, without asking the driver."""
    chosen = facts.env.get("CUDA_VISIBLE_DEVICES", "")
    lacks_uuids = "MIG-" in chosen or ("GPU-" in chosen and not all(gpu.uuid for gpu in gpus))
    if lacks_uuids:
        models = tuple(dict.fromkeys(gpu.model for gpu in gpus))
        return models if len(models) == 1 else _UNKNOWN_MODEL

    by_bus = _select_models(gpus, facts)
    if facts.env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return by_bus

    # CUDA numbers the fastest first, by a measure that it does not publish. Where the bus puts the
    # newest first too, that is taken for the order.
    newest_first = sorted(gpus, key=lambda gpu: -_compute_capability(gpu, matrix))
    by_age = _select_models(newest_first, facts)
    if set(by_bus) == set(by_age):
        return by_bus
    return _UNKNOWN_MODEL


def _select_models(gpus: Sequence[Gpu], facts: Facts) -> Models:
    """Return the models that the job sees if CUDA numbers the GPUs in this order."""
    return _models_seen(apply_visible_devices(Driver(gpus=tuple(gpus)), facts.env))


def _compute_capability(gpu: Gpu, matrix: Matrix) -> int:
    known = find_gpu(gpu.model, matrix.vendor.all_gpus)
    return known.sm if known else 0


def _models_seen(driver: Driver) -> Models:
    return tuple(dict.fromkeys(gpu.model for gpu in driver.gpus if gpu.seen))


def _find_nvml_answer(facts: Facts) -> Driver | None:
    if facts.node is None:
        return None

    for driver in facts.node.drivers:
        if driver.source == "NVML" and driver.state == "answered" and driver.gpus:
            return driver
    return None
