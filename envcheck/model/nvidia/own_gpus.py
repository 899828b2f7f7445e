"""The NVIDIA driver of the machine on which the facts were gathered, and the GPUs that the job sees there."""

from collections.abc import Sequence

from envcheck.core.facts.node import Driver, Gpu
from envcheck.core.facts.target import Facts
from envcheck.core.health.selection import select
from envcheck.matrix import Matrix
from envcheck.matrix.gpu_names import find_gpu

Models = tuple[str | None, ...]  # None stands for a GPU whose model is not known


def own_driver(facts: Facts) -> str:
    """Return its version, or nothing. Under WSL and gVisor only NVML tells it."""
    if facts.nvidia and facts.nvidia.kernel_driver:
        return facts.nvidia.kernel_driver
    nvml = _nvml_answer(facts)
    return nvml.version if nvml else ""


def visible_models(facts: Facts, matrix: Matrix) -> Models:
    nvml = _nvml_answer(facts)
    if nvml and all(gpu.model for gpu in nvml.gpus):
        return _models_seen(nvml)

    if facts.nvidia and facts.nvidia.gpus:
        return _predict_models(facts.nvidia.gpus, facts, matrix)
    if facts.nvidia and facts.nvidia.models:
        return facts.nvidia.models
    return (None,)


def _predict_models(gpus: Sequence[Gpu], facts: Facts, matrix: Matrix) -> Models:
    """Apply CUDA_VISIBLE_DEVICES to the GPUs in /proc, without asking the driver."""
    chosen = facts.env.get("CUDA_VISIBLE_DEVICES", "")
    models = tuple(dict.fromkeys(gpu.model for gpu in gpus))
    lacks_uuids = "MIG-" in chosen or ("GPU-" in chosen and not all(gpu.uuid for gpu in gpus))
    if lacks_uuids:
        return models if len(models) == 1 else (None,)

    by_bus = _models_seen(select(Driver(gpus=tuple(gpus)), facts.env))
    if facts.env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return by_bus

    # CUDA numbers the fastest first, by a measure that it does not publish. Where the bus puts the newest first
    # too, that is taken for the order.
    newest_first = sorted(gpus, key=lambda gpu: -_compute_capability(gpu, matrix))
    by_age = _models_seen(select(Driver(gpus=tuple(newest_first)), facts.env))
    return by_bus if set(by_bus) == set(by_age) else (None,)


def _compute_capability(gpu: Gpu, matrix: Matrix) -> int:
    known = find_gpu(gpu.model, matrix.vendor.all_gpus)
    return known.sm if known else 0


def _models_seen(driver: Driver) -> Models:
    return tuple(dict.fromkeys(gpu.model for gpu in driver.gpus if gpu.seen))


def _nvml_answer(facts: Facts) -> Driver | None:
    drivers = facts.node.drivers if facts.node else ()
    return next(
        (
            each
            for each in drivers
            if each.source == "NVML" and each.state == "answered" and each.gpus
        ),
        None,
    )
