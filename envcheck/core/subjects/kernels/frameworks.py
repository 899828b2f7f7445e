"""Makes each framework compute that imports and is built for a GPU.

It runs on the first GPU on which envcheck's own kernel met no fault.
"""

from __future__ import annotations

from typing import Iterator

from envcheck.core.facts.kernels import Driver, FrameworkRun
from envcheck.core.facts.loading import EntryPoint
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.probe_code import probe_code
from envcheck.core.frameworks.registry import BY_MODULE, FRAMEWORKS
from envcheck.core.kinds import GPU_STACKS, Stack
from envcheck.core.loader.host_libraries import is_host_provided
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.subjects.kernels.data import VISIBILITY_VARIABLES
from envcheck.core.subjects.kernels.run_probe import run_probe

# One framework may import another, so the variables that restrain any of them are set for all.
_COMPUTE_ENV = {
    name: value for framework in FRAMEWORKS for name, value in framework.compute_env.items()
}


def try_frameworks(
    collector: CollectorContext, drivers: tuple[Driver, ...]
) -> Iterator[FrameworkRun]:
    """Yield the result of each framework for which there is a working GPU."""
    environment = collector.python_environment
    if environment is None:
        return

    accelerators = {build.framework: build.accelerator for build in environment.builds.values()}
    for entry in collector.entries:
        if entry.kind != "import":
            continue
        framework = BY_MODULE.get(entry.name)
        if framework is None or not framework.computes or not is_runnable_on_gpu(entry):
            continue

        accelerator = accelerators.get(entry.name)
        stacks = [accelerator]
        if framework.gpu_only and not accelerator:
            stacks = list(GPU_STACKS)  # its build does not say which

        usable = [driver for driver in drivers if driver.stack in stacks and driver.sound]
        if usable:
            yield _try_framework(collector, environment.python.path, framework, usable[0])


def is_runnable_on_gpu(entry: EntryPoint) -> bool:
    """Return whether an import was really run, and met no problem other than with the driver."""
    return (
        entry.probe is not None
        and entry.probe.result in ("ok", "driver")
        and has_only_lazy_driver_problems(entry)
    )


def has_only_lazy_driver_problems(entry: EntryPoint) -> bool:
    """Return whether an entry point's problems, if any, are all with the driver and all lazy.

    A library that it opens late may want more of the driver than this one has. Only a run shows
    whether that matters.
    """
    return all(problem.lazy and is_host_provided(problem.name) for problem in entry.problems)


def _try_framework(
    collector: CollectorContext, python: str, framework: Framework, driver: Driver
) -> FrameworkRun:
    context = collector.context
    gpu = driver.sound[0]
    context.progress(f"running {framework.module} on {driver.name(gpu)}")

    env = {
        **context.env,
        **_COMPUTE_ENV,
        "PYTHONDONTWRITEBYTECODE": "1",
        **_hide_other_gpus(context.env, driver.stack, gpu.index),
    }
    request = {
        "framework": framework.module,
        "code": probe_code(framework, "Compute"),
        "device": "gpu",
    }
    ending, answer = run_probe(
        context, python=[python], probe="subjects.kernels.framework_probe", request=request, env=env
    )

    platforms = [f"{name}={env[name]}" for name in framework.platform_variables if env.get(name)]
    return FrameworkRun(
        framework=framework.module,
        stack=driver.stack,
        gpu=driver.name(gpu),
        checked=tuple(answer.get("checked", ())),
        ending=ending,
        platforms=platforms[0] if platforms else "",
    )


def _hide_other_gpus(env: dict[str, str], stack: Stack, index: int) -> dict[str, str]:
    """Return the variables that leave only one GPU visible.

    TensorFlow and JAX open every GPU that they see, and would fail again for a bad one.
    """
    names = [name for name in VISIBILITY_VARIABLES[stack] if env.get(name)]
    if not names:
        return {VISIBILITY_VARIABLES[stack][0]: str(index)}

    visible = env[names[0]].split(",")
    device = visible[index] if index < len(visible) else str(index)
    return dict.fromkeys(names, device)
