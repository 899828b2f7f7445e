"""Whether a compiler can build anything in the image, whatever the host."""

from envcheck.core.facts.compilers import Compiler, CompilerKind, CompilerUse, PartName
from envcheck.core.findings import Outcome, line
from envcheck.core.frameworks.registry import EXTENSION_HOSTS
from envcheck.core.version import version_numbers
from envcheck.model.case import Case
from envcheck.model.nvidia.toolkits import is_at_least
from envcheck.model.reach import GpuIntent, find_gpu_intent
from envcheck.model.wording import format_list
from envcheck.rules.compilers.verdicts import Verdict, find_version
from envcheck.rules.fixes.cuda import advise_on_headers
from envcheck.rules.fixes.dockerfile import Fix
from envcheck.rules.fixes.fleet import advise_if_fitting

_FIXES_BY_KIND: dict[CompilerKind, str] = {
    "ptxas": "Reinstall the package, or set {variable} to the ptxas of a CUDA toolkit.",
    "nvcc": (
        "Use a devel base image or install the toolkit's nvcc with g++, "
        "and let {variable} lead to it."
    ),
    "nvrtc": "Install nvidia-cuda-nvrtc-cu12, or nvidia-cuda-nvrtc for CUDA 13.",
    "nvvm": (
        "Install nvidia-cuda-nvcc-cu12, or nvidia-nvvm for CUDA 13, or set {variable} to a toolkit."
    ),
}
_FIXES_BY_PART: dict[PartName, str] = {
    "host compiler": (
        "Install g++, or set NVCC_CCBIN to a C++ compiler. "
        "Activating a conda environment selects its own."
    ),
    "cc1plus": "Install g++ of the same release as gcc.",
    "headers": (
        "Install the headers of this very CUDA release: the package cuda-cudart-dev, "
        "or the wheel nvidia-cuda-runtime-cu12 (nvidia-cuda-runtime for CUDA 13)."
    ),
    "libdevice": (
        "Keep nvvm/libdevice when you slim the image, or reinstall nvidia-cuda-nvcc-cu12 "
        "(nvidia-nvvm for CUDA 13, cuda-nvvm-tools in conda)."
    ),
    "comgr": "Install the package comgr of this ROCm.",
    "crt": "Install the package cuda-crt, or the wheel nvidia-cuda-crt, of this CUDA release.",
    "cicc": "Install the package cuda-nvvm, or the wheel nvidia-nvvm, of this CUDA release.",
    "ptxas": "Install nvcc again, and keep its ptxas.",
    "profile": "nvcc does not work through a link. Put its own directory first on PATH.",
}
_FIX_REFUSAL = "Install what the compiler's error names, from the same release as the compiler."


def judge_in_image(case: Case, use: CompilerUse) -> Verdict | None:
    """Return the verdict that holds on every host, or None if there is nothing to say."""
    if use.compiler.path is None:
        return _report_absent(case, use)

    fault = _find_fault(case, use, outcome=_choose_outcome_of_fault(case, use))
    if fault is not None:
        return fault

    mismatch = _compare_with_framework(case, use)
    if mismatch is not None:
        return mismatch

    builds = use.compiler.builds
    untried = [build for build in builds if build.result == "unable"]
    if untried:
        return Verdict(use, Outcome.SKIP, f"which was not tried: {untried[0].detail}")

    if not use.is_certain(case.declared_imports):
        return None
    if any(build.result == "built" for build in builds):
        return Verdict(use, Outcome.PASS, "which built a test kernel", was_run=True)
    return Verdict(use, Outcome.PASS, _describe_parts(use.compiler))


def _report_absent(case: Case, use: CompilerUse) -> Verdict | None:
    """Report a compiler that is not there. Many jobs use a package without ever compiling."""
    compiler = use.compiler
    imports = case.declared_imports

    if use.is_imported(imports):
        outcome = Outcome.FAIL
    elif use.is_certain(imports):
        outcome = Outcome.WARN
    else:
        outcome = Outcome.SKIP

    if outcome is Outcome.SKIP and find_gpu_intent(case) is GpuIntent.NONE:
        return None

    fix = _FIXES_BY_KIND[compiler.kind].format(variable=compiler.variable)
    if outcome is not Outcome.FAIL and use.modules:
        fix += f" To require it, add {use.modules[0]} to `imports`."

    return Verdict(
        use=use,
        outcome=outcome,
        clause="which is not found",
        fix=fix,
        evidence=(line("searched", ", ".join(compiler.searched)),),
        is_fault=True,
    )


def _choose_outcome_of_fault(case: Case, use: CompilerUse) -> Outcome:
    """Return the outcome for a compiler that is installed and builds nothing."""
    if use.is_certain(case.declared_imports):
        return Outcome.FAIL
    if use.compiles_all_kernels or use.is_direct(case.declared_imports):
        return Outcome.WARN
    return Outcome.SKIP


def _find_fault(case: Case, use: CompilerUse, outcome: Outcome) -> Verdict | None:
    compiler = use.compiler

    missing = compiler.missing_parts
    if missing:
        names = [_name_part(part.name, part.wanted) for part in missing]
        evidence = [
            line("searched", f"{part.wanted}: {', '.join(part.searched)}") for part in missing
        ]
        text, repair = _advise_on_missing_parts(case, compiler)
        clause = f"which cannot find {format_list(names)}"
        return Verdict(use, outcome, clause, text, tuple(evidence), is_fault=True, repair=repair)

    if compiler.refuses_gcc:
        newest = compiler.newest_gcc
        clause = f"which refuses GCC {compiler.gcc} as its host compiler: it accepts up to {newest}"
        fix = f"Install g++ {newest} and set NVCC_CCBIN to it, or upgrade the CUDA toolkit."
        paths = [part.path for part in compiler.parts if part.name == "host compiler" and part.path]
        evidence = [line("runs", path, paths=[path], variables=["PATH"]) for path in paths]
        return Verdict(use, outcome, clause, fix, tuple(evidence), is_fault=True)

    mismatch = _compare_with_user(use, outcome) or _compare_own_programs(use, outcome)
    if mismatch is not None:
        return mismatch

    build = compiler.find_build(arch="")
    if build and build.result == "refused":
        clause = f"which cannot build a test kernel ({build.detail})"
        return Verdict(use, outcome, clause, _FIX_REFUSAL, is_fault=True, was_run=True)

    return None


def _advise_on_missing_parts(case: Case, compiler: Compiler) -> Fix:
    names = [part.name for part in compiler.missing_parts]
    general_fix = Fix(" ".join(_FIXES_BY_PART[name] for name in names))

    is_from_wheel = "-packages/nvidia/" in (compiler.path or "")
    if compiler.kind == "nvrtc" and is_from_wheel and names == ["headers"]:
        return advise_on_headers(case, find_version(case, compiler)) or general_fix
    return general_fix


def _compare_with_user(use: CompilerUse, outcome: Outcome) -> Verdict | None:
    """Report a ptxas that is newer than any for which its user can write PTX."""
    compiler = use.compiler
    if not (use.refused_from and compiler.version):
        return None
    if not is_at_least(compiler.version, use.refused_from):
        return None

    clause = f"which is too new for it: it takes only releases before {use.refused_from}"
    fix = f"Upgrade {use.user}, or let {compiler.variable} name an older ptxas."
    return Verdict(use, outcome, clause, fix, is_fault=True)


def _compare_own_programs(use: CompilerUse, outcome: Outcome) -> Verdict | None:
    """Report an nvcc whose cicc writes PTX of a version that its ptxas does not know."""
    releases = {part.name: version_numbers(part.version)[:2] for part in use.compiler.parts}
    writer = releases.get("cicc")
    assembler = releases.get("ptxas")
    if not (writer and assembler) or writer <= assembler:
        return None

    newer = ".".join(map(str, writer))
    older = ".".join(map(str, assembler))
    clause = f"whose ptxas {older} does not know the PTX of its cicc {newer}"
    fix = f"Install NVVM of nvcc's release: with pip, 'nvidia-nvvm=={older}.*'."
    return Verdict(use, outcome, clause, fix, is_fault=True)


def _compare_with_framework(case: Case, use: CompilerUse) -> Verdict | None:
    """Warn of an nvcc of another CUDA major than the framework that it builds extensions for."""
    major = version_numbers(use.compiler.version)[:1]
    if not (major and use.builds_extensions and use.is_direct(case.declared_imports)):
        return None

    hosts = {framework.package for framework in EXTENSION_HOSTS}
    builds = [
        build
        for package, build in case.builds.items()
        if package in hosts and build.accelerator == "cuda" and build.accelerator_version
    ]
    majors = [version_numbers(build.accelerator_version)[:1] for build in builds]
    if not majors or major in majors:
        return None

    wanted = builds[0].accelerator_version
    clause = f"and {builds[0].framework} is built for CUDA {wanted}"
    fix = f"Install the nvcc of CUDA {wanted}, and let {use.compiler.variable} lead to it."
    return Verdict(use, Outcome.WARN, clause, advise_if_fitting(case, wanted, fix))


def _name_part(name: PartName, wanted: str) -> str:
    if name == "host compiler":
        return f"its host C++ compiler, {wanted}"
    if name == "cc1plus":
        return "a host C++ compiler: gcc is there without g++ (cc1plus)"
    return wanted


def _describe_parts(compiler: Compiler) -> str:
    names = [part.wanted for part in compiler.parts]
    if not names:
        return "which is installed"
    return f"which is installed with {format_list(names)}"
