"""Whether what entry points load has code for each AMD host."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.subjects.rocm.data import OVERRIDE
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.rocm.kernels import AmdKernels, loaded_kernels
from envcheck.model.rocm.targets import GfxTarget, in_order, runs
from envcheck.model.wording import base, count, listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.waivers import about_library, is_waived_apart
from envcheck.rules.rocm import override


class _Verdict(NamedTuple):
    kernels: AmdKernels
    outcome: Outcome
    why: str = ""  # lacks, unread or unstated


@rule("gfx-target", tags=[Tag.GPU_CODE])
def gfx_target(case: Case) -> Iterator[Finding]:
    """A library has no code for the GPU of an AMD host.

    Cause: ROCm compiles nothing at run time, so a library needs code for the very gfx target or its generic
    family, with the same xnack and sramecc. rocBLAS and hipBLASLt also need their Tensile files for it.
    HSA_OVERRIDE_GFX_VERSION changes the target. A framework's main library, declared code and the ROCm
    libraries that they load fail; anything else warns.

    Fix: Install or build the library for that target, or restore its Tensile files.
    """
    kernels = loaded_kernels(case)
    hosts = [host for host in case.hosts("rocm") if host.gpu]
    for host in hosts:
        yield from _on_host(case, host, kernels)
    if not hosts and case.matrix.accelerator != "none":
        if kernels or effective_installations(case.facts, "hip")[0]:
            yield from override.malformed(case, None)
        yield from _on_no_gpu(kernels)


def _on_host(case: Case, host: Host, kernels: list[AmdKernels]) -> Iterator[Finding]:
    gpu = GfxTarget.parse(host.gpu.arch if host.gpu else "")
    if case.facts.device is None or case.facts.rocm is None:
        message = f"Whether there is code for {gpu} cannot be told: these facts do not cover it."
        yield finding(
            "code", Outcome.UNKNOWN, message, (), "Validate the target itself again.", host=host
        )
        return
    if refused := list(override.malformed(case, host)):
        yield from refused
        return
    if not kernels:
        fix = "Name what the job runs with `imports` and `commands` in a matrix."
        yield finding(
            "code", Outcome.SKIP, "No entry point loads code for an AMD GPU.", (), fix, host=host
        )
        return
    targets = override.presented(case, host, gpu)
    misfits = [
        found for pair in targets.items() if (found := override.misfit(case, host, gpu, *pair))
    ]
    verdicts = [list(_on_target(case, host, kernels, *pair)) for pair in targets.items()]
    if len(targets) > 1 and (
        misfits or len({tuple(found.outcome for found in each) for each in verdicts}) > 1
    ):
        message = f"Variables for single nodes may make {gpu} any of {listed(in_order(targets))}, and it matters which."
        fix = f"Unset each {OVERRIDE}_N in the image, and set it only on the hosts that need it."
        yield finding(OVERRIDE, Outcome.UNKNOWN, message, (), fix, host=host)
        return
    yield from misfits
    if not any(found.outcome is Outcome.FAIL for found in misfits):
        yield from verdicts[0]


def _on_no_gpu(kernels: list[AmdKernels]) -> Iterator[Finding]:
    """Without any Tensile file, it does not matter which GPU it is."""
    bare = [each for each in kernels if each.tensile and not each.code and not each.unknown]
    for subject, group in _by_subject(bare).items():
        breaks = any(each.essential and each.only_on is None for each in group)
        message = f"{_label(group)} loads {listed([base(each.path) for each in group])} with no Tensile files for any GPU."
        evidence = [_evidence("lacks", each) for each in group]
        yield finding(
            subject,
            Outcome.FAIL if breaks else Outcome.WARN,
            message,
            evidence,
            _restore(group[0], "them"),
        )


def _on_target(
    case: Case, host: Host, kernels: list[AmdKernels], gpu: GfxTarget, variable: str
) -> Iterator[Finding]:
    told = (
        [line("as", f"{gpu}, by {variable}={case.facts.env[variable]}", variables=[variable])]
        if variable
        else []
    )
    if gpu.xnack and "HSA_XNACK" in case.facts.env:
        told.append(
            line(
                "as",
                f"xnack{gpu.xnack}, with HSA_XNACK={case.facts.env['HSA_XNACK']}",
                variables=["HSA_XNACK"],
            )
        )
    for subject, group in _by_subject([each for each in kernels if each.is_used_on(gpu)]).items():
        verdicts = sorted((_judge(case, each, gpu) for each in group), key=_rank)

        waived: dict[str, list[_Verdict]] = {}
        rest = []
        for verdict in verdicts:
            if verdict.why and is_waived_apart(
                case.matrix, "gfx-target", subject, verdict.kernels.path
            ):
                waived.setdefault(base(verdict.kernels.path), []).append(verdict)
            else:
                rest.append(verdict)

        for name, own in waived.items():
            yield about_library(
                _report(own, host=host, gpu=gpu, variable=variable, told=told), name
            )
        if not waived or any(verdict.why for verdict in rest):
            yield _report(rest, host=host, gpu=gpu, variable=variable, told=told)


def _report(
    verdicts: list[_Verdict], *, host: Host, gpu: GfxTarget, variable: str, told: list[Evidence]
) -> Finding:
    """Return one finding for the verdicts on a subject's libraries, of which the worst comes first."""
    worst = [each.kernels for each in verdicts if each[1:] == verdicts[0][1:]]
    outcome, why = verdicts[0][1:]
    message, fix = _wording(worst, why, gpu, outcome)
    fix = (
        f"Unset {variable} if the GPU's own target is covered. Otherwise: {fix}"
        if variable and fix
        else fix
    )

    evidence = [_evidence(each.why, each.kernels) for each in verdicts if each.why]
    found = finding(worst[0].subject, outcome, message, told + evidence, fix, host=host)
    return replace(found, declared=found.declared and any(each.essential for each in worst))


def _by_subject(kernels: list[AmdKernels]) -> dict[str, list[AmdKernels]]:
    groups: dict[str, list[AmdKernels]] = {}
    for each in kernels:
        groups.setdefault(each.subject, []).append(each)
    return groups


def _rank(verdict: _Verdict) -> tuple[bool, int]:
    """A doubt about what the job can do without must not hide what is known to be lacking."""
    minor_doubt = verdict.outcome is Outcome.UNKNOWN and not verdict.kernels.essential
    return not verdict.why, (Outcome.SKIP if minor_doubt else verdict.outcome).rank


def _judge(case: Case, kernels: AmdKernels, gpu: GfxTarget) -> _Verdict:
    answer = runs(kernels.code, gpu)
    if answer:
        return _Verdict(kernels, Outcome.PASS)
    if kernels.unknown:
        return _Verdict(kernels, Outcome.UNKNOWN, "unread")
    if answer is False:
        return _Verdict(kernels, Outcome.FAIL if kernels.essential else Outcome.WARN, "lacks")
    # xnack is off unless a site or a job switches it on, and AMD builds for some GPUs in no other way.
    by_default = case.facts.env.get("HSA_XNACK") != "1" and runs(
        kernels.code, gpu._replace(xnack=gpu.xnack or "-")
    )
    return _Verdict(kernels, Outcome.WARN if by_default else Outcome.UNKNOWN, "unstated")


def _wording(
    group: list[AmdKernels], why: str, gpu: GfxTarget, outcome: Outcome
) -> tuple[str, str]:
    label, paths = _label(group), list(dict.fromkeys(each.path for each in group))
    names, has = listed([base(path) for path in paths]), "has" if len(paths) == 1 else "have"
    if why == "unread":
        message = (
            f"Whether {label} runs on {gpu} cannot be told: the code of {names} could not be read."
        )
        return (
            message,
            "Reinstall the library if it is damaged. Otherwise try it on that GPU, and waive this.",
        )
    if why == "unstated":
        built = in_order(
            code for each in group for code in each.code if gpu.processor in code.processors
        )
        message = f"{label} runs on {gpu} in some settings only: {names} {has} {listed(built)}."
        example = next(each for each in gpu.refinements() if runs(group[0].code, each))
        return (
            message,
            f"State the host's features as rocminfo prints them, such as --host gpu={example}.",
        )
    if why == "lacks":
        return _lacking(group, gpu, outcome)
    return f"{label} has code for {gpu} in {count(len(paths), 'library', 'libraries')}.", ""


def _lacking(group: list[AmdKernels], gpu: GfxTarget, outcome: Outcome) -> tuple[str, str]:
    inside = [each for each in group if each.tensile is None]
    beside = [
        each for each in group if each.tensile and all(each.path != other.path for other in inside)
    ]
    clauses = [
        f"{listed([base(each.path) for each in part])} {'has' if len(part) == 1 else 'have'} no {what} for it"
        for part, what in ((inside, "code"), (beside, "Tensile files"))
        if part
    ]
    effect = "will fail" if outcome is Outcome.FAIL else "has parts that cannot run"
    fixes = [_restore(each, f"those for {gpu.processor}") for each in beside[:1]]
    if inside:
        fixes.insert(
            0,
            f"Install a build for {gpu}, or build with it in PYTORCH_ROCM_ARCH, GPU_TARGETS or --offload-arch.",
        )
    return f"{_label(group)} {effect} on {gpu}: {', and '.join(clauses)}.", " ".join(fixes)


def _restore(kernels: AmdKernels, which: str) -> str:
    files = kernels.tensile
    if files and files.variable:
        return (
            f"Unset {files.variable}, or point it at a folder of Tensile files that holds {which}."
        )
    return f"Install a {base(kernels.path)} with its Tensile files, or restore {which} to {files and files.folder}."


def _label(group: list[AmdKernels]) -> str:
    entry = group[0].entry
    return entry.package if entry.kind == "extension" else entry.label


def _evidence(label: str, kernels: AmdKernels) -> Evidence:
    files = kernels.tensile
    place = files.folder + (f" (by {files.variable})" if files.variable else "") if files else ""
    variables = [files.variable] if files and files.variable else []
    held = (
        f"has {', '.join(in_order(kernels.code))}"
        if kernels.code
        else ""
        if kernels.unknown
        else "has none"
    )
    return line(
        label,
        f"{place or kernels.path}  {'; '.join(filter(None, (held, kernels.unknown)))}",
        paths=[kernels.path],
        variables=variables,
    )
