"""The rule that what entry points load must have code for each AMD host's GPU."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from envcheck.core.findings import Evidence, Finding, Outcome, line
from envcheck.core.subjects.rocm.data import OVERRIDE_VARIABLE
from envcheck.matrix import Host
from envcheck.model.case import Case
from envcheck.model.components import effective_installations
from envcheck.model.rocm.kernels import AmdKernels, loaded_kernels
from envcheck.model.rocm.targets import GfxTarget, runs_on_gpu, sorted_target_names
from envcheck.model.wording import base_name, format_list
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.engine.waivers import is_waived_apart, narrow_to_library
from envcheck.rules.rocm import gfx_wording
from envcheck.rules.rocm.override import (
    check_override,
    find_apparent_targets,
    report_invalid_overrides,
)

# Why a library may not run on a GPU. It is also the label of the library's line of evidence.
_Flaw = Literal[
    "lacks",  # it has no code for the GPU
    "unread",  # its code could not be read
    "unstated",  # it depends on a feature, such as xnack, that the host does not state
    "",  # it runs
]


class _Verdict(NamedTuple):
    kernels: AmdKernels
    outcome: Outcome
    flaw: _Flaw = ""


class _ApparentGpu(NamedTuple):
    """A host's GPU as the runtime sees it."""

    host: Host
    target: GfxTarget
    override: str  # the variable that makes it this target, if any


@rule("gfx-target", tags=[Tag.GPU_CODE])
def gfx_target(case: Case) -> Iterator[Finding]:
    """A library has no code for the GPU of an AMD host.

    Cause: ROCm compiles nothing at run time, so a library needs code for the exact gfx target or
    its generic family, with the same xnack and sramecc. rocBLAS and hipBLASLt also need their
    Tensile files for it. HSA_OVERRIDE_GFX_VERSION changes the target. A framework's main library,
    declared code and the ROCm libraries that they load are failures; anything else is a warning.

    Fix: Install or build the library for that target, or restore its Tensile files.
    """
    libraries = loaded_kernels(case)

    hosts = [host for host in case.hosts("rocm") if host.gpu]
    for host in hosts:
        assert host.gpu is not None
        yield from _judge_host(case, host, GfxTarget.parse(host.gpu.arch), libraries)

    if not hosts and case.matrix.accelerator != "none":
        hip_copies, _ = effective_installations(case.facts, "hip")
        if libraries or hip_copies:
            yield from report_invalid_overrides(case)

        yield from _report_no_tensile_files(libraries)


def _report_no_tensile_files(libraries: list[AmdKernels]) -> Iterator[Finding]:
    """Yield the findings about libraries without any Tensile file, which run on no GPU at all."""
    empty = [
        kernels
        for kernels in libraries
        if kernels.tensile and not (kernels.code or kernels.unknown)
    ]

    for subject, group in _group_by_subject(empty).items():
        is_fatal = any(kernels.essential and kernels.only_on is None for kernels in group)
        message, fix = gfx_wording.explain_no_tensile_files(group)
        evidence = [gfx_wording.describe_kernels("lacks", kernels) for kernels in group]

        outcome = Outcome.FAIL if is_fatal else Outcome.WARN
        yield finding(subject, outcome, message, evidence, fix=fix)


def _judge_host(
    case: Case, host: Host, gpu: GfxTarget, libraries: list[AmdKernels]
) -> list[Finding]:
    if case.facts.device is None or case.facts.rocm is None:
        message = f"Cannot determine whether there is code for {gpu}: these facts do not cover it."
        fix = "Validate the target itself again."
        return [finding("code", Outcome.UNKNOWN, message, fix=fix, host=host)]

    invalid_overrides = report_invalid_overrides(case, host)
    if invalid_overrides:
        return invalid_overrides

    if not libraries:
        message = "No entry point loads code for an AMD GPU."
        fix = "Name what the job runs with `imports` and `commands` in a matrix."
        return [finding("code", Outcome.SKIP, message, fix=fix, host=host)]

    return _judge_apparent_targets(case, host, gpu, libraries)


def _judge_apparent_targets(
    case: Case, host: Host, gpu: GfxTarget, libraries: list[AmdKernels]
) -> list[Finding]:
    """Return the findings for the target that the runtime takes the GPU for, if that is clear."""
    targets = find_apparent_targets(case, host, gpu)

    bad_overrides = []
    findings_per_target = []
    for target, variable in targets.items():
        bad_override = check_override(case, host, gpu, target, variable=variable)
        if bad_override:
            bad_overrides.append(bad_override)

        apparent = _ApparentGpu(host, target, variable)
        findings_per_target.append(list(_judge_target(case, apparent, libraries)))

    if len(targets) > 1 and (bad_overrides or _has_different_outcomes(findings_per_target)):
        message = (
            f"Per-node variables may make {gpu} appear as any of "
            f"{format_list(sorted_target_names(targets))}, and the result depends on which."
        )
        fix = (
            f"Unset each {OVERRIDE_VARIABLE}_N in the image, "
            "and set it only on the hosts that need it."
        )
        return [finding(OVERRIDE_VARIABLE, Outcome.UNKNOWN, message, fix=fix, host=host)]

    if any(override.outcome is Outcome.FAIL for override in bad_overrides):
        return bad_overrides
    return bad_overrides + findings_per_target[0]


def _has_different_outcomes(findings_per_target: list[list[Finding]]) -> bool:
    outcomes = set()
    for findings in findings_per_target:
        outcomes.add(tuple(verdict.outcome for verdict in findings))

    return len(outcomes) > 1


def _judge_target(case: Case, gpu: _ApparentGpu, libraries: list[AmdKernels]) -> Iterator[Finding]:
    """Yield a finding for each subject, and one for each library that has a waiver of its own."""
    used = [kernels for kernels in libraries if kernels.is_used_on(gpu.target)]

    for subject, group in _group_by_subject(used).items():
        verdicts = [_judge_kernels(case, kernels, gpu.target) for kernels in group]

        waived: dict[str, list[_Verdict]] = {}
        remaining = []
        for verdict in sorted(verdicts, key=_rank_verdict):
            path = verdict.kernels.path
            if verdict.flaw and is_waived_apart(case.matrix, "gfx-target", subject, path):
                waived.setdefault(base_name(path), []).append(verdict)
            else:
                remaining.append(verdict)

        for name, library_verdicts in waived.items():
            yield narrow_to_library(_report_verdicts(case, gpu, library_verdicts), name)

        if not waived or any(verdict.flaw for verdict in remaining):
            yield _report_verdicts(case, gpu, remaining)


def _group_by_subject(libraries: list[AmdKernels]) -> dict[str, list[AmdKernels]]:
    groups: dict[str, list[AmdKernels]] = {}
    for kernels in libraries:
        groups.setdefault(kernels.subject, []).append(kernels)

    return groups


def _judge_kernels(case: Case, kernels: AmdKernels, target: GfxTarget) -> _Verdict:
    does_run = runs_on_gpu(kernels.code, target)
    if does_run:
        return _Verdict(kernels, Outcome.PASS)
    if kernels.unknown:
        return _Verdict(kernels, Outcome.UNKNOWN, "unread")
    if does_run is False:
        return _Verdict(kernels, Outcome.FAIL if kernels.essential else Outcome.WARN, "lacks")

    # xnack is off unless a site or a job switches it on, and AMD builds for some GPUs in no other
    # way.
    default_target = target._replace(xnack=target.xnack or "-")
    if case.facts.env.get("HSA_XNACK") != "1" and runs_on_gpu(kernels.code, default_target):
        return _Verdict(kernels, Outcome.WARN, "unstated")
    return _Verdict(kernels, Outcome.UNKNOWN, "unstated")


def _rank_verdict(verdict: _Verdict) -> tuple[bool, int]:
    """Return the key that sorts the worst verdict first."""
    outcome = verdict.outcome

    # A doubt about what the job can do without must not hide what is known to be lacking.
    if outcome is Outcome.UNKNOWN and not verdict.kernels.essential:
        outcome = Outcome.SKIP

    return not verdict.flaw, outcome.rank


def _report_verdicts(case: Case, gpu: _ApparentGpu, verdicts: list[_Verdict]) -> Finding:
    """Return one finding for the verdicts on a subject's libraries, the worst of which is first."""
    worst = verdicts[0]
    equally_bad = [
        verdict.kernels
        for verdict in verdicts
        if verdict.outcome is worst.outcome and verdict.flaw == worst.flaw
    ]

    message, fix = _explain_verdict(worst, equally_bad, gpu.target)
    if gpu.override and fix:
        fix = f"Unset {gpu.override} if the GPU's own target is covered. Otherwise: {fix}"

    evidence = _describe_apparent_gpu(case, gpu)
    for verdict in verdicts:
        if verdict.flaw:
            evidence.append(gfx_wording.describe_kernels(verdict.flaw, verdict.kernels))

    report = finding(
        worst.kernels.subject, worst.outcome, message, evidence, fix=fix, host=gpu.host
    )
    is_essential = any(kernels.essential for kernels in equally_bad)
    return replace(report, declared=report.declared and is_essential)


def _explain_verdict(
    verdict: _Verdict, group: list[AmdKernels], target: GfxTarget
) -> tuple[str, str]:
    """Return the message and the fix for a group of libraries that share this verdict."""
    if verdict.flaw == "unread":
        return gfx_wording.explain_unreadable(group, target)
    if verdict.flaw == "unstated":
        return gfx_wording.explain_unstated_features(group, target)
    if verdict.flaw == "lacks":
        is_fatal = verdict.outcome is Outcome.FAIL
        return gfx_wording.explain_missing_code(group, target, is_fatal=is_fatal)
    return gfx_wording.explain_covered(group, target)


def _describe_apparent_gpu(case: Case, gpu: _ApparentGpu) -> list[Evidence]:
    """Return a line for each variable that changes what the runtime takes the GPU for."""
    env = case.facts.env

    evidence = []
    if gpu.override:
        text = f"{gpu.target}, by {gpu.override}={env[gpu.override]}"
        evidence.append(line("as", text, variables=[gpu.override]))
    if gpu.target.xnack and "HSA_XNACK" in env:
        text = f"xnack{gpu.target.xnack}, with HSA_XNACK={env['HSA_XNACK']}"
        evidence.append(line("as", text, variables=["HSA_XNACK"]))

    return evidence
