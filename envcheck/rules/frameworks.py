"""What frameworks were built against and compile with, held to what is there."""

from collections.abc import Iterator

from envcheck.core.facts import EntryPoint, Installation
from envcheck.core.facts.tools import Tool, Tools
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.knowledge.components import BY_NAME
from envcheck.core.version import numbers
from envcheck.rules.case import Case
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.faults import faults, is_gpu_optional
from envcheck.rules.requirements.copies import judged
from envcheck.rules.wording import copies, listed, prefer

_INSTALL = {
    "compiler": "Install gcc and libc6-dev, or set CC.",
    "Python.h": "Install the headers of this Python, such as python3-dev.",
    "ptxas": "Install NVIDIA's nvcc wheel for this CUDA, or the toolkit's nvcc package.",
    "libdevice": "Install NVIDIA's nvcc wheel for this CUDA, or set XLA_FLAGS=--xla_gpu_cuda_data_dir to a toolkit.",
}


@rule("built-against")
def built_against(case: Case) -> Iterator[Finding]:
    """A framework loads an older library, or another CUDA major, than it was built against.

    Cause: Symbols resolve, so the import passes. torch, TensorFlow and JAX check cuDNN's release at the first
    convolution, and stop if its minor is older than theirs. A cuDNN for another CUDA major opens that
    major's libraries.

    Fix: Install the release that the framework's wheel requires, and keep older copies off the search path.
    """
    for build, entry, name, copy in older_than_built(case):
        title, wanted = BY_NAME[name].title, case.builds[build].libraries[name]
        message = (
            f"{build} was built against {title} {wanted} and loads {copy.version}, "
            f"so it stops at its first use of {title}."
        )
        library = next(each for each in entry.libraries if each.copy.path == copy.path)
        evidence = copies(case.facts, [("loads", library.copy), *(("hidden", each) for each in library.hidden)])
        fix = prefer(library.copy, library.hidden[0]) if library.hidden else f"Install {title} {wanted} or later."
        yield finding(f"{name} for {build}", Outcome.FAIL, message, evidence, fix, subjects=[name])
    overwritten = {
        path for clobber in (case.facts.python.clobbers if case.facts.python else ()) for path in clobber.files
    }
    for entry in case.of_kind("import"):
        build_of = case.builds.get(entry.package)
        major = build_of.accelerator_version.partition(".")[0] if build_of and build_of.accelerator == "cuda" else ""
        for copy in _loaded(case, entry, "cudnn") if major else ():
            if copy.built_for and copy.built_for != major and copy.path not in overwritten:
                message = f"{entry.package} is built for CUDA {major}, and loads a cuDNN for CUDA {copy.built_for}."
                yield finding(
                    f"cudnn of {entry.package}",
                    Outcome.FAIL,
                    message,
                    [file_line("loads", copy.path)],
                    f"Install cuDNN for CUDA {major} in its place.",
                    subjects=["cudnn"],
                )


def older_than_built(case: Case) -> Iterator[tuple[str, EntryPoint, str, Installation]]:
    if case.matrix.accelerator == "none":
        return
    blamed = {fault.problem.provider.path for fault in faults(case) if fault.problem.provider}
    for entry in case.of_kind("import"):
        build = case.builds.get(entry.name)
        for name, wanted in (
            build.libraries.items() if build and not _skips_version_check(case, build.framework) else ()
        ):
            for copy in _loaded(case, entry, name):
                loaded = numbers(copy.version or "")[:2]
                if len(loaded) == 2 and loaded < numbers(wanted)[:2] and copy.path not in blamed:
                    yield entry.name, entry, name, copy


def _skips_version_check(case: Case, package: str) -> bool:
    variable = BY_PACKAGE[package].skip_version_check if package in BY_PACKAGE else ""
    return bool(variable) and case.facts.env.get(variable) == "1"


def _loaded(case: Case, entry: EntryPoint, name: str) -> list[Installation]:
    component = None if _stays_on_cpu(case, entry) else case.facts.components.get(name)
    return [copy for copy in (component.installations if component else ()) if entry.label in copy.loaded_by]


def _stays_on_cpu(case: Case, entry: EntryPoint) -> bool:
    """TensorFlow without its CUDA, where that is no failure, never uses the cuDNN that it would find."""
    own = (fault for fault in faults(case) if fault.entry is entry and fault.problem.kind == "missing")
    return is_gpu_optional(entry) and any(fault.outcome is not Outcome.FAIL for fault in own)


@rule("jit-tools")
def jit_tools(case: Case) -> Iterator[Finding]:
    """A compiler or header that a framework uses at run time is missing.

    Cause: Triton, and so torch.compile, builds a C extension for each kernel, and needs a C compiler and
    Python.h. XLA needs ptxas and libdevice. They are checked when `imports` names triton, torch._inductor, jax or
    tensorflow.compiler, since many jobs have these installed and never use them.

    Fix: Install what the finding names. Slim and runtime base images have none of it.
    """
    users = {
        package: framework for package, framework in BY_PACKAGE.items() if framework.compiles_for(case.declared_imports)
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
    states = [f"{tool.path} fails ({tool.error})" if tool.error else f"it finds no {tool.name}" for tool in tools]
    evidence = [line("searched", f"{tool.name}: {', '.join(tool.searched)}") for tool in tools if not tool.error]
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
    for copy in judged(case.facts, "libstdc++")[0][:1]:
        if copy.version and numbers(copy.version) < numbers(tools.compiler_libstdcxx):
            message = (
                f"The C++ compiler links against GLIBCXX_{tools.compiler_libstdcxx}, "
                f"and Python loads a libstdc++ with only {copy.version}."
            )
            yield finding(
                "libstdc++", Outcome.WARN, message, [file_line("loads", copy.path)], f"Upgrade or remove {copy.path}."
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
