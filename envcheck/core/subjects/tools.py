"""The compilers and headers that frameworks use at run time."""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import replace

from envcheck.core.components.versions import find_newest_symbol_version
from envcheck.core.context import TargetContext
from envcheck.core.facts.tools import Tool, Tools
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.process.child import run_child
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.version import version_numbers

_TRIAL_EXTENSION = b"#include <Python.h>\nPyObject *PyInit_probe(void) { return NULL; }\n"
_MAX_ERROR_LENGTH = 500
_DEFAULT_CUDA_ROOTS = ("/usr/local/cuda", "/opt/cuda")


def collect_tools(collector: CollectorContext) -> Tools:
    environment = collector.python_environment
    if environment is None:
        return Tools()

    imported_packages = {
        entry.package for entry in collector.entries if entry.kind == "import" and entry.path
    }

    tools = Tools()
    for package, framework in sorted(BY_PACKAGE.items()):
        if package not in imported_packages:
            continue

        module = environment.importer.find(framework.package)
        if framework.toolchain == "xla":
            xla_tools = _find_xla_tools(environment, framework.package)
            tools = replace(tools, found=tools.found + xla_tools)
        elif framework.toolchain == "c" and module is not None and module.directories:
            directory = module.directories[0]
            tools = Tools(
                found=tools.found + _find_c_tools(environment, framework),
                compiler_libstdcxx=_read_compiler_libstdcxx(environment.context),
                triton_links_libcuda=framework.links_libcuda_by_name(environment.tree, directory),
            )

    return tools


def _find_c_tools(environment: PythonEnvironment, framework: Framework) -> tuple[Tool, ...]:
    """Return what it takes to compile a small extension with $CC, gcc or clang."""
    context = environment.context
    python = environment.python

    names = (context.env["CC"],) if context.env.get("CC") else ("gcc", "clang")
    compiler = next(filter(None, map(context.which, names)), None)

    include = f"{python.prefix.rstrip('/')}/include/python{python.release}"
    headers = context.tree.glob(posixpath.dirname(include), f"python{python.release}*/Python.h")
    header = headers[0] if headers else None

    # Trying the compiler takes a second, so it is left to those who declare that the job compiles.
    plan = context.plan
    error = ""
    if compiler and header and plan.executes and framework.compiles_for(plan.imports):
        error = _try_compiler(context, compiler, posixpath.dirname(header))

    return (
        Tool(user=framework.package, name="compiler", path=compiler, searched=names, error=error),
        Tool(user=framework.package, name="Python.h", path=header, searched=(include,)),
    )


def _try_compiler(context: TargetContext, compiler: str, include: str) -> str:
    """Compile a small extension. Return the compiler's error, or nothing if it succeeds."""
    argv = [compiler, "-shared", "-fPIC", "-pipe", "-I", include, "-o", "/dev/null", "-xc", "-"]
    try:
        ended = run_child(
            argv, env=context.env, cwd="/", timeout=context.plan.timeout, stdin=_TRIAL_EXTENSION
        )
    except OSError as error:
        return f"{shlex.quote(compiler)}: {error.strerror}"

    if ended.status == 0:
        return ""

    lines = ended.stderr.decode("utf-8", "replace").strip().splitlines()
    error_lines = [line for line in lines if "error" in line]
    if error_lines:
        message = error_lines[0]
    elif lines:
        message = lines[-1]
    else:
        message = f"status {ended.status}"

    return redact(message, context.env)[:_MAX_ERROR_LENGTH]


def _read_compiler_libstdcxx(context: TargetContext) -> str:
    """Return the newest GLIBCXX version in the libstdc++ that the C++ compiler links."""
    compiler = context.which(context.env.get("CXX") or "g++")
    real_compiler = compiler and context.tree.realpath(compiler)
    if not real_compiler:
        return ""

    prefix = posixpath.dirname(posixpath.dirname(real_compiler))
    versions = []
    for path in context.tree.glob(prefix, "lib*/gcc/*/*/libstdc++.so"):
        binary = context.binaries.get(path)
        if binary:
            symbol_version = find_newest_symbol_version(binary, "GLIBCXX_") or ""
            versions.append(symbol_version.partition("_")[2])

    return max(versions, key=version_numbers, default="")


def _find_xla_tools(environment: PythonEnvironment, package: str) -> tuple[Tool, ...]:
    """Return the parts of the CUDA toolkit with which XLA compiles kernels."""
    build = environment.builds.get(package)
    if build is None or build.accelerator != "cuda":
        return ()

    context = environment.context
    roots = _list_xla_cuda_roots(environment)
    bin_directories = [root + "/bin" for root in roots]
    ptxas = context.which("ptxas", bin_directories + context.path_directories())

    libdevice = None
    for root in roots:
        paths = context.tree.glob(root, "nvvm/libdevice/libdevice*.bc")
        if paths:
            libdevice = paths[0]
            break

    return (
        Tool(user=package, name="ptxas", path=ptxas, searched=(*roots, "PATH")),
        Tool(user=package, name="libdevice", path=libdevice, searched=roots),
    )


def _list_xla_cuda_roots(environment: PythonEnvironment) -> tuple[str, ...]:
    """Return where XLA looks for a CUDA toolkit, in order."""
    env = environment.context.env
    roots = re.findall(r"--xla_gpu_cuda_data_dir=(\S+)", env.get("XLA_FLAGS", ""))

    for variable in ("CUDA_ROOT", "CUDA_DIR", "CUDA_HOME"):
        if env.get(variable):
            roots.append(env[variable])

    for directory in reversed(environment.directories):
        if directory.endswith("-packages"):
            roots += [f"{directory}/nvidia/cu13", f"{directory}/nvidia/cuda_nvcc"]

    return (*roots, *_DEFAULT_CUDA_ROOTS, environment.python.prefix)
