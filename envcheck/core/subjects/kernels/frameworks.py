"""Each framework that is built for a GPU and imports, on the first GPU on which nothing went wrong."""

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
from envcheck.core.subjects.kernels.data import CHOOSERS
from envcheck.core.subjects.kernels.run_probe import ask

# One framework may import another, so each is asked to be modest whichever is tried.
_MODEST = {name: value for framework in FRAMEWORKS for name, value in framework.compute_env.items()}


def try_frameworks(
    collector: CollectorContext, drivers: tuple[Driver, ...]
) -> Iterator[FrameworkRun]:
    if collector.site is None:
        return
    built = {build.framework: build.accelerator for build in collector.site.builds.values()}
    for entry in collector.entries:
        framework = BY_MODULE.get(entry.name) if entry.kind == "import" else None
        if framework is None or not framework.computes or not may_run(entry):
            continue

        stacks = [built.get(entry.name)]
        if framework.gpu_only and not built.get(entry.name):
            stacks = list(GPU_STACKS)  # it does not say for which
        for driver in [driver for driver in drivers if driver.stack in stacks and driver.sound][:1]:
            yield _try(collector, collector.site.python.path, framework, driver)


def may_run(entry: EntryPoint) -> bool:
    return (
        entry.probe is not None
        and entry.probe.result in ("ok", "driver")
        and lacks_only_the_driver(entry)
    )


def lacks_only_the_driver(entry: EntryPoint) -> bool:
    """A library that it opens late may want more of the driver than this one has. Only a run shows if that matters."""
    return all(problem.lazy and is_host_provided(problem.name) for problem in entry.problems)


def _try(
    collector: CollectorContext, python: str, framework: Framework, driver: Driver
) -> FrameworkRun:
    context = collector.context
    gpu = driver.sound[0]
    context.progress(f"running {framework.module} on {driver.name(gpu)}")

    env = {
        **context.env,
        **_MODEST,
        "PYTHONDONTWRITEBYTECODE": "1",
        **_only(context.env, driver.stack, gpu.index),
    }
    request = {
        "framework": framework.module,
        "code": probe_code(framework, "Compute"),
        "device": "gpu",
    }
    ending, said = ask(context, [python], "subjects.kernels.framework_probe", request, env)

    return FrameworkRun(
        framework=framework.module,
        stack=driver.stack,
        gpu=driver.name(gpu),
        checked=tuple(said.get("checked", ())),
        ending=ending,
        platforms=next(
            (f"{name}={env[name]}" for name in framework.platform_variables if env.get(name)), ""
        ),
    )


def _only(env: dict[str, str], stack: Stack, index: int) -> dict[str, str]:
    """Hides the other GPUs. TensorFlow and JAX open all that they see, and would fail again for a bad one."""
    names = [name for name in CHOOSERS[stack] if env.get(name)]
    listed = env[names[0]].split(",") if names else []
    return dict.fromkeys(
        names or CHOOSERS[stack][:1], listed[index] if index < len(listed) else str(index)
    )
