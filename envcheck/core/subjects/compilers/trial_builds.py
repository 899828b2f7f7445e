"""Really builds one small kernel with a compiler, once for each architecture."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from typing import Callable

from envcheck.core.context import TargetContext
from envcheck.core.facts.compilers import BuildResult, Compiler, CompilerUse, TrialBuild
from envcheck.core.process.child import ChildResult, run_child
from envcheck.core.process.protocol import describe_ending, parse_answers, read_probe_script
from envcheck.core.redaction import redact

_KERNEL = 'extern "C" __global__ void probe(float *x) { *x += 1; }\n'
_PTX = ".version 4.0\n.target sm_30\n.address_size 64\n.visible .entry probe() { ret; }\n"
_EXTENSION = "#include <Python.h>\nPyObject *PyInit_probe(void) { return NULL; }\n"

# NVRTC and comgr would otherwise keep what they build in the home directory.
_NO_CACHES = {"CUDA_CACHE_DISABLE": "1", "AMD_COMGR_CACHE": "0", "CCACHE_DISABLE": "1"}
_MAX_ERROR_LENGTH = 500
_ERROR_LINE = re.compile(r"error|fatal|No such file", re.IGNORECASE)
_LACK_OF_RESOURCES = re.compile(r"No space left|Read-only file system|Cannot allocate memory")

Verdict = Callable[[ChildResult], "tuple[BuildResult, str]"]


class TrialBuilder:
    """Runs each distinct build once. All builds together get the time of one child process."""

    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self.imports = (*context.job.imports, *context.plan.imports)
        self._seconds_left = context.plan.timeout
        self._builds: dict[tuple[object, ...], TrialBuild] = {}

    def add_builds(self, use: CompilerUse) -> CompilerUse:
        """Return a use with a build for each declared GPU, or with one if the job surely compiles.

        If a build is refused, one for the compiler's default tells whether the GPU is the cause.
        """
        compiler = use.compiler
        is_certain = use.is_certain(self.imports)
        is_needed = is_certain or use.need != "none"
        if not (self._context.plan.executes and is_needed and _can_be_tried(compiler)):
            return use

        served = [host.arch for host in self._context.plan.hosts if use.serves(host.arch)]
        architectures = [] if use.loads_ptx else _select_safe_targets(compiler, served)
        builds = [self._build_kernel(compiler, arch) for arch in architectures]

        if builds:
            wants_default = any(build.result == "refused" for build in builds)
        else:
            wants_default = is_certain or bool(served)

        # hiprtc's default is the GPU of this machine.
        if wants_default and compiler.kind != "hiprtc":
            builds.append(self._build_kernel(compiler, arch=""))

        return replace(use, compiler=replace(compiler, builds=tuple(builds)))

    def build_extension(self, c_compiler: str, include: str) -> TrialBuild:
        """Compile and link a small extension for Python."""
        argv = [c_compiler, "-shared", "-fPIC", "-I", include, "-o", "probe.so", "probe.c"]
        return self._run(argv, {"probe.c": _EXTENSION}, _read_program_verdict)

    def _build_kernel(self, compiler: Compiler, arch: str) -> TrialBuild:
        key = (compiler.path, compiler.options, compiler.parts, arch)
        if key not in self._builds:
            self._context.progress(f"building a kernel with {compiler.kind}")
            self._builds[key] = replace(self._run_compiler(compiler, arch), arch=arch)
        return self._builds[key]

    def _run_compiler(self, compiler: Compiler, arch: str) -> TrialBuild:
        path = compiler.path or ""
        target_option = "--gpu-name" if compiler.kind == "ptxas" else "--gpu-architecture"
        options = [f"{target_option}={arch}"] if arch else []
        options += compiler.options

        if compiler.kind == "ptxas":
            argv = [path, *options, "probe.ptx", "-o", "probe.cubin"]
            return self._run(argv, {"probe.ptx": _PTX}, _read_program_verdict)

        if compiler.kind == "nvcc":
            argv = [path, *options, "--cubin", "probe.cu", "-o", "probe.cubin"]
            return self._run(argv, {"probe.cu": _KERNEL}, _read_program_verdict)

        source = _KERNEL
        for part in compiler.parts:
            if part.name == "headers":
                source = f"#include <{part.wanted}>\n{source}"
                options.append(f"-I{part.path}")

        request = {"library": path, "prefix": compiler.kind, "source": source, "options": options}
        script = read_probe_script("subjects.compilers.library_probe")
        argv = [sys.executable, "-I", "-S", "-B", "-c", script, json.dumps(request)]
        return self._run(argv, {}, _read_probe_verdict)

    def _run(self, argv: list[str], files: dict[str, str], read_verdict: Verdict) -> TrialBuild:
        """Run a build in a temporary directory that holds these files."""
        context = self._context
        out_of_time = f"the builds took more than {context.plan.timeout:g} s"
        if self._seconds_left <= 0:
            return TrialBuild(arch="", result="unable", detail=out_of_time)

        directory = _make_directory(context, files)
        if directory is None:
            return TrialBuild(arch="", result="unable", detail="/tmp cannot be written to")

        env = {**context.env, **_NO_CACHES, "TMPDIR": directory, "LC_ALL": "C"}
        started = time.monotonic()
        try:
            ended = run_child(argv, env=env, cwd=directory, timeout=self._seconds_left)
        except OSError as error:
            detail = f"{argv[0]}: {error.strerror}"
            return TrialBuild("", "unable" if argv[0] == sys.executable else "refused", detail)
        finally:
            self._seconds_left -= time.monotonic() - started
            shutil.rmtree(directory, ignore_errors=True)

        if ended.timed_out:
            return TrialBuild(arch="", result="unable", detail=out_of_time)

        result, detail = read_verdict(ended)
        if _LACK_OF_RESOURCES.search(detail):
            result = "unable"

        detail = redact(detail.replace(f"{directory}/", ""), context.env)
        return TrialBuild(arch="", result=result, detail=detail[:_MAX_ERROR_LENGTH])


def _can_be_tried(compiler: Compiler) -> bool:
    """Return False if the files already show that it builds nothing. NVVM is never tried."""
    if compiler.path is None or compiler.kind == "nvvm":
        return False
    return not (compiler.missing_parts or compiler.refuses_gcc)


def _select_safe_targets(compiler: Compiler, architectures: list[str]) -> list[str]:
    """Return each architecture once, but for those that hiprtc does not know and would crash on."""
    return [
        arch
        for arch in dict.fromkeys(architectures)
        if not compiler.processors or arch.partition(":")[0] in compiler.processors
    ]


def _make_directory(context: TargetContext, files: dict[str, str]) -> str | None:
    """Return a new directory with these files. Python's own choice may be the job's directory."""
    for parent in filter(None, [context.env.get("TMPDIR"), "/tmp"]):
        directory = ""
        with contextlib.suppress(OSError):
            directory = os.path.abspath(tempfile.mkdtemp(prefix="envcheck-", dir=parent))
            for name, text in files.items():
                with open(os.path.join(directory, name), "w", encoding="ascii") as file:
                    file.write(text)
            return directory

        if directory:
            shutil.rmtree(directory, ignore_errors=True)
    return None


def _read_program_verdict(ended: ChildResult) -> tuple[BuildResult, str]:
    if ended.status == 0:
        return "built", ""

    how, ending = describe_ending(ended.status, ended.seconds)
    if how == "hang" or ending == "SIGKILL":  # as when memory runs out
        return "unable", f"the compiler was stopped: {ending}"

    output = (ended.stderr + ended.stdout).decode("utf-8", "replace")
    return "refused", _select_error_line(output) or ending


def _read_probe_verdict(ended: ChildResult) -> tuple[BuildResult, str]:
    answers = parse_answers(ended.answer.decode("utf-8", "replace"))
    if not answers:
        _, ending = describe_ending(ended.status, ended.seconds)
        return "unable", f"the process that loaded it ended with {ending}"

    answer = answers[-1]
    return answer["result"], _select_error_line(answer["log"])


def _select_error_line(output: str) -> str:
    """Return the first line that tells of an error, or else the last."""
    lines = output.strip().splitlines()
    error_lines = [line for line in lines if _ERROR_LINE.search(line)]
    chosen = error_lines[:1] or lines[-1:]
    return " ".join("".join(chosen).split())
