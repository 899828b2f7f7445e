"""The compilers and headers that frameworks turn to at run time."""

from __future__ import annotations

import posixpath
import re
import shlex
from dataclasses import replace
from typing import Iterator

from envcheck.core.components.versions import newest_version
from envcheck.core.facts.tools import Tool, Tools
from envcheck.core.frameworks.base import Framework
from envcheck.core.frameworks.registry import BY_PACKAGE
from envcheck.core.process.child import run_child
from envcheck.core.python.environment import PythonEnvironment
from envcheck.core.redaction import redact
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.version import numbers

_ONE_LINE = b"#include <Python.h>\nPyObject *PyInit_probe(void) { return NULL; }\n"
_XLA_ROOTS = ("/usr/local/cuda", "/opt/cuda")


def collect_tools(collector: CollectorContext) -> Tools:
    site = collector.site
    if site is None:
        return Tools()

    packages = {
        entry.package for entry in collector.entries if entry.kind == "import" and entry.path
    }
    installed = [
        framework for package, framework in sorted(BY_PACKAGE.items()) if package in packages
    ]

    tools = Tools()
    for framework in installed:
        module = site.importer.find(framework.package)
        if framework.toolchain == "xla":
            tools = replace(tools, found=(*tools.found, *_xla(site, framework.package)))
        elif framework.toolchain == "c" and module is not None and module.folders:
            tools = Tools(
                found=(*tools.found, *_c_toolchain(site, framework)),
                compiler_libstdcxx=_compiler_libstdcxx(site),
                triton_links_libcuda=framework.links_libcuda_by_name(site.tree, module.folders[0]),
            )

    return tools


def _c_toolchain(site: PythonEnvironment, framework: Framework) -> Iterator[Tool]:
    """Yield what it takes to compile a small extension with $CC, gcc or clang."""
    context, python = site.context, site.python
    names = [context.env["CC"]] if context.env.get("CC") else ["gcc", "clang"]
    compiler = next(filter(None, map(context.which, names)), None)
    include = f"{python.prefix.rstrip('/')}/include/python{python.release}"
    header = next(
        iter(site.tree.glob(posixpath.dirname(include), f"python{python.release}*/Python.h")), None
    )
    # Trying the compiler takes a second, so it is left to those who declare that the job compiles.
    tried = (
        compiler
        and header
        and context.plan.executes
        and framework.compiles_for(context.plan.imports)
    )
    error = _compile(site, str(compiler), posixpath.dirname(str(header))) if tried else ""
    yield Tool(framework.package, "compiler", compiler, tuple(names), error)
    yield Tool(framework.package, "Python.h", header, (include,))


def _compile(site: PythonEnvironment, compiler: str, include: str) -> str:
    context = site.context
    argv = [compiler, "-shared", "-fPIC", "-pipe", "-I", include, "-o", "/dev/null", "-xc", "-"]
    try:
        ended = run_child(
            argv, env=context.env, cwd="/", timeout=context.plan.timeout, stdin=_ONE_LINE
        )
    except OSError as error:
        return f"{shlex.quote(compiler)}: {error.strerror}"
    lines = ended.stderr.decode("utf-8", "replace").strip().splitlines()
    said = next(
        (line for line in lines if "error" in line),
        lines[-1] if lines else f"status {ended.status}",
    )
    return redact(said[:500], context.env) if ended.status != 0 else ""


def _compiler_libstdcxx(site: PythonEnvironment) -> str:
    compiler = site.context.which(site.context.env.get("CXX") or "g++")
    real = compiler and site.tree.real(compiler)
    if not real:
        return ""
    links = site.tree.glob(posixpath.dirname(posixpath.dirname(real)), "lib*/gcc/*/*/libstdc++.so")
    versions = [
        newest_version(binary, "GLIBCXX_") or ""
        for binary in map(site.context.binaries.get, links)
        if binary
    ]
    return max((version.partition("_")[2] for version in versions), key=numbers, default="")


def _xla(site: PythonEnvironment, user: str) -> Iterator[Tool]:
    build, env = site.builds.get(user), site.context.env
    if build is None or build.accelerator != "cuda":
        return
    flagged = re.findall(r"--xla_gpu_cuda_data_dir=(\S+)", env.get("XLA_FLAGS", ""))
    wheels = [
        f"{folder}/nvidia/{name}"
        for folder in site.folders[::-1]
        for name in ("cu13", "cuda_nvcc")
        if folder.endswith("-packages")
    ]
    stated = [env[name] for name in ("CUDA_ROOT", "CUDA_DIR", "CUDA_HOME") if env.get(name)]
    roots = (*flagged, *stated, *wheels, *_XLA_ROOTS, site.python.prefix)
    ptxas = site.context.which(
        "ptxas", [*(root + "/bin" for root in roots), *site.context.path_folders()]
    )
    yield Tool(user, "ptxas", ptxas, (*roots, "PATH"))
    paths = (
        path for root in roots for path in site.tree.glob(root, "nvvm/libdevice/libdevice*.bc")
    )
    yield Tool(user, "libdevice", next(paths, None), roots)
