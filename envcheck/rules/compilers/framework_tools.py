"""The C compiler and the files that Triton and XLA need beside their assembler."""

from collections.abc import Iterator
from dataclasses import replace

from envcheck.core.facts.target import Facts
from envcheck.core.facts.tools import Tool, Tools
from envcheck.core.findings import Finding, Outcome, file_line, line
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.reach import list_entries_of_package
from envcheck.model.wording import format_list
from envcheck.rules.engine.define import finding

_FIXES_BY_TOOL = {
    "compiler": "Install gcc and libc6-dev, or set CC.",
    "Python.h": "Install the headers of this Python, such as python3-dev.",
    "stdlib.h": "Install the C library's headers: libc6-dev, or glibc-devel.",
    "ptxas": "Install NVIDIA's nvcc wheel for this CUDA, or the toolkit's nvcc package.",
    "libdevice": (
        "Install NVIDIA's nvcc wheel for this CUDA, "
        "or set XLA_FLAGS=--xla_gpu_cuda_data_dir to a toolkit."
    ),
}


def judge_framework_tools(case: Case) -> Iterator[Finding]:
    """Judge the tools of each framework with a toolchain. They fail only if it is declared."""
    tools = case.facts.tools
    frameworks = {
        package: framework
        for package, framework in BY_PACKAGE.items()
        if _needs_its_tools(case, framework) and framework.compiles_for(case.declared_imports)
    }

    for package in sorted(frameworks):
        yield from _judge_tools(package, tools)

    if tools:
        for package in sorted({tool.user for tool in tools.found} - set(frameworks)):
            if package in BY_PACKAGE and _needs_its_tools(case, BY_PACKAGE[package]):
                yield from _judge_undeclared_tools(case, package, tools)

    for framework in frameworks.values():
        if tools and framework.toolchain == "c":
            yield from _judge_libstdcxx(case.facts, tools)
            yield from _judge_libcuda_link(case, framework, tools)


def _needs_its_tools(case: Case, framework: Framework) -> bool:
    """Return False for XLA's CUDA tools in a job for something else. A C compiler serves any."""
    return framework.toolchain != "xla" or case.matrix.accelerator in (None, "cuda")


def _judge_tools(package: str, tools: Tools | None) -> Iterator[Finding]:
    if tools is None:
        message = f"The compilers of {package} could not be searched for."
        fix = "Make the directories on PATH readable."
        yield finding(package, Outcome.UNKNOWN, message, fix=fix, declared=True)
        return

    needed = [tool for tool in tools.found if tool.user == package]
    unusable = [tool for tool in needed if tool.path is None or tool.error]
    untried = [tool for tool in needed if tool.untried]

    if unusable:
        yield _report_unusable_tools(package, unusable)
    elif untried:
        message = f"The C compiler of {package} was not tried: {untried[0].untried}."
        yield finding(package, Outcome.SKIP, message)
    elif needed:
        names = [tool.name for tool in needed]
        evidence = [line(tool.name, tool.path or "") for tool in needed]
        yield finding(
            package, Outcome.PASS, f"{package} has {format_list(names)}.", evidence=evidence
        )


def _judge_undeclared_tools(case: Case, package: str, tools: Tools) -> Iterator[Finding]:
    """Yield a warning or a note, since many jobs have such a framework and never compile."""
    needs = {entry.need for entry in list_entries_of_package(case, package)}
    call = tools.called.get(package)
    if call is None and needs <= {"none"}:
        return

    for verdict in _judge_tools(package, tools):
        if verdict.outcome is not Outcome.FAIL:
            continue

        if call:
            message = f"The application has a call to {call}, and {verdict.message}"
            yield replace(verdict, outcome=Outcome.WARN, message=message)
        else:
            module = BY_PACKAGE[package].compiling_imports[0]
            message = f"{verdict.message} If the job uses it, add {module} to `imports`."
            yield replace(verdict, outcome=Outcome.SKIP, message=message)


def _report_unusable_tools(package: str, tools: list[Tool]) -> Finding:
    problems = []
    evidence = []
    for tool in tools:
        if tool.error:
            problems.append(f"{tool.path} fails ({tool.error})")
        else:
            problems.append(f"it finds no {tool.name}")
            evidence.append(line("searched", f"{tool.name}: {', '.join(tool.searched)}"))

    fixes = dict.fromkeys(_FIXES_BY_TOOL[tool.name] for tool in tools)
    failure = finding(
        subject=package,
        outcome=Outcome.FAIL,
        message=f"{package} cannot compile its kernels: {format_list(problems)}.",
        evidence=evidence,
        fix=" ".join(fixes),
        paths=[tool.path for tool in tools if tool.path],
        variables=["PATH"],
    )

    if any(tool.error for tool in tools):
        return replace(failure, basis="run")
    return failure


def _judge_libstdcxx(facts: Facts, tools: Tools) -> Iterator[Finding]:
    """Yield a warning if Python loads an older libstdc++ than the compiler links against."""
    copies, _ = effective_installations(facts, "libstdc++")
    if not copies:
        return

    copy = copies[0]
    if not copy.version or version_numbers(copy.version) >= version_numbers(
        tools.compiler_libstdcxx
    ):
        return

    message = (
        f"The C++ compiler links against GLIBCXX_{tools.compiler_libstdcxx}, "
        f"and Python loads a libstdc++ with only {copy.version}."
    )
    yield finding(
        subject="libstdc++",
        outcome=Outcome.WARN,
        message=message,
        evidence=[file_line("loads", copy.path)],
        fix=f"Upgrade or remove {copy.path}.",
    )


def _judge_libcuda_link(case: Case, framework: Framework, tools: Tools) -> Iterator[Finding]:
    """Yield a failure for each host on which the linker will find no libcuda.so."""
    if not tools.triton_links_libcuda or _has_linkable_libcuda(case.facts):
        return

    message = f"This {framework.title} links with -lcuda, and there is no libcuda.so."
    fix = f"Symlink libcuda.so to libcuda.so.1, or upgrade {framework.title}."
    for host in case.hosts("cuda"):
        if host.runtime == "none":  # each container runtime makes this link itself
            yield finding("libcuda.so", Outcome.FAIL, message, fix=fix, host=host)


def _has_linkable_libcuda(facts: Facts) -> bool:
    if "stubs" in facts.env.get("LIBRARY_PATH", ""):
        return True
    if facts.nvidia is None:
        return False
    return any(search.files for search in facts.nvidia.searches if search.name == "libcuda.so")
