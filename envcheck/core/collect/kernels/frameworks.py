"""Each framework that is built for a GPU and imports, on the first GPU on which nothing went wrong."""

from __future__ import annotations

from typing import Iterator

from envcheck.core.collect.kernels.asking import ask
from envcheck.core.collect.scene import Scene
from envcheck.core.facts import EntryPoint
from envcheck.core.facts.kernels import Driver, FrameworkRun
from envcheck.core.kinds import Stack
from envcheck.core.knowledge.drivers import is_host_provided
from envcheck.core.knowledge.gpu_errors import CHOOSERS

FRAMEWORKS = ("torch", "tensorflow", "jax", "cupy")
# Left alone, TensorFlow and JAX take most of the GPU's memory, and CuPy writes to the home folder.
_MODEST = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "CUPY_CACHE_IN_MEMORY": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def try_frameworks(scene: Scene, drivers: tuple[Driver, ...]) -> Iterator[FrameworkRun]:
    if scene.site is None:
        return
    built = {build.framework: build.accelerator for build in scene.site.builds.values()}
    for entry in scene.entries:
        if entry.kind != "import" or entry.name not in FRAMEWORKS or not may_run(entry):
            continue
        # CuPy is always for a GPU, and outside its wheels does not say for which.
        stacks = [built.get(entry.name)] if built.get(entry.name) or entry.name != "cupy" else ["cuda", "rocm"]
        for driver in [driver for driver in drivers if driver.stack in stacks and driver.sound][:1]:
            yield _try(scene, scene.site.python.path, entry.name, driver)


def may_run(entry: EntryPoint) -> bool:
    return entry.probe is not None and entry.probe.result in ("ok", "driver") and lacks_only_the_driver(entry)


def lacks_only_the_driver(entry: EntryPoint) -> bool:
    """A library that it opens late may want more of the driver than this one has. Only a run shows if that matters."""
    return all(problem.lazy and is_host_provided(problem.name) for problem in entry.problems)


def _try(scene: Scene, python: str, framework: str, driver: Driver) -> FrameworkRun:
    survey, gpu = scene.survey, driver.sound[0]
    survey.progress(f"running {framework} on {driver.name(gpu)}")
    env = {**survey.env, **_MODEST, **_only(survey.env, driver.stack, gpu.index)}
    ending, said = ask(survey, [python], "framework_probe", {"framework": framework, "device": "gpu"}, env)
    names = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME") if framework == "jax" else ()
    platforms = next((f"{name}={env[name]}" for name in names if env.get(name)), "")
    return FrameworkRun(framework, driver.stack, driver.name(gpu), tuple(said.get("checked", ())), ending, platforms)


def _only(env: dict[str, str], stack: Stack, index: int) -> dict[str, str]:
    """Hides the other GPUs. TensorFlow and JAX open all that they see, and would fail again for a bad one."""
    names = [name for name in CHOOSERS[stack] if env.get(name)]
    listed = env[names[0]].split(",") if names else []
    return dict.fromkeys(names or CHOOSERS[stack][:1], listed[index] if index < len(listed) else str(index))
