"""The compilers and headers that frameworks use at run time."""

from collections.abc import Iterator

from envcheck.core.facts.tools import Tool, Tools
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.version import numbers
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.wording import listed
from envcheck.rules.engine.define import finding, rule

_INSTALL = {
    "compiler": "Install gcc and libc6-dev, or set CC.",
    "Python.h": "Install the headers of this Python, such as python3-dev.",
    "ptxas": "Install NVIDIA's nvcc wheel for this CUDA, or the toolkit's nvcc package.",
    "libdevice": "Install NVIDIA's nvcc wheel for this CUDA, or set XLA_FLAGS=--xla_gpu_cuda_data_dir to a toolkit.",
}


@rule("jit-tools")
def jit_tools(case: Case) -> Iterator[Finding]:
    """A compiler or header that a framework uses at run time is missing.

    Cause: Triton, and so torch.compile, builds a C extension for each kernel, and needs a C compiler and
    Python.h. XLA needs ptxas and libdevice. They are checked when `imports` names triton, torch._inductor, jax or
    tensorflow.compiler, since many jobs have these installed and never use them.

    Fix: Install what the finding names. Slim and runtime base images have none of it.
    """
    users = {
        package: framework
        for package, framework in BY_PACKAGE.items()
        if framework.compiles_for(case.declared_imports)
    }
    tools = case.facts.tools
    for user in sorted(users):
        own = [tool for tool in (tools or Tools()).found if tool.user == user]
        lacking = [tool for tool in own if tool.path is None or tool.error]
        if tools is None:
            yield finding(
                user,
                Outcome.UNKNOWN,
                f"The compilers of {user} could not be looked for.",
                (),
                "Make the folders on PATH readable.",
                declared=True,
            )
        elif lacking:
            yield _lacking(user, lacking)
        elif own:
            yield finding(
                user,
                Outcome.PASS,
                f"{user} has {listed([tool.name for tool in own])}.",
                [line(t.name, t.path or "") for t in own],
            )
    for framework in users.values():
        if tools and framework.toolchain == "c":
            yield from _judge_linking(case, framework, tools)


def _lacking(user: str, tools: list[Tool]) -> Finding:
    states = [
        f"{tool.path} fails ({tool.error})" if tool.error else f"it finds no {tool.name}"
        for tool in tools
    ]
    evidence = [
        line("searched", f"{tool.name}: {', '.join(tool.searched)}")
        for tool in tools
        if not tool.error
    ]
    fix = " ".join(dict.fromkeys(_INSTALL[tool.name] for tool in tools))
    return finding(
        user,
        Outcome.FAIL,
        f"{user} cannot compile its kernels: {listed(states)}.",
        evidence,
        fix,
        paths=[tool.path for tool in tools if tool.path],
        variables=["PATH"],
    )


def _judge_linking(case: Case, framework: Framework, tools: Tools) -> Iterator[Finding]:
    for copy in effective_installations(case.facts, "libstdc++")[0][:1]:
        if copy.version and numbers(copy.version) < numbers(tools.compiler_libstdcxx):
            message = (
                f"The C++ compiler links against GLIBCXX_{tools.compiler_libstdcxx}, "
                f"and Python loads a libstdc++ with only {copy.version}."
            )
            yield finding(
                "libstdc++",
                Outcome.WARN,
                message,
                [file_line("loads", copy.path)],
                f"Upgrade or remove {copy.path}.",
            )
    searches = case.facts.nvidia.searches if case.facts.nvidia else ()
    has_link = any(search.files for search in searches if search.name == "libcuda.so")
    linkable = has_link or "stubs" in case.facts.env.get("LIBRARY_PATH", "")
    for host in case.hosts("cuda") if tools.triton_links_libcuda and not linkable else ():
        if host.runtime == "none":  # each container runtime makes this link itself
            message = f"This {framework.title} links with -lcuda, and there is no libcuda.so."
            yield finding(
                "libcuda.so",
                Outcome.FAIL,
                message,
                (),
                f"Link libcuda.so to libcuda.so.1, or upgrade {framework.title}.",
                host=host,
            )
