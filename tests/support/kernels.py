"""The rules about kernels, and what their probes need."""

from envcheck.core.context import TargetContext
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.plan import Launch, Plan
from tests.support import doubles

RULES = ("gpu-missing", "gpu-start", "gpu-kernel", "framework-kernel")
HOST_DRIVER = 'waive = [{ rule = "driver-baked", reason = "it stands for the injected driver" }]\n'


def with_gpus(root, count, *faults, double=doubles.libcuda):
    double(root.at("/opt/driver"))
    root.env.update(
        LD_LIBRARY_PATH="/opt/driver", DOUBLE_GPUS=str(count), DOUBLE_FAULT=",".join(faults)
    )
    return root


def outcomes(findings):
    return {
        f"{found.rule} {found.subject}": found.outcome.value
        for found in findings
        if found.rule in RULES
    }


def failures(verdict):
    return list(outcomes(verdict.complaints))


def alone(verdict, rule, subject, *words):
    """The one complaint of all rules, apart from what is waived."""
    heard = [
        (found.rule, found.subject)
        for found in verdict.complaints
        if found.outcome.value != "waived"
    ]
    assert heard == [(rule, subject)], verdict
    verdict.has("fail", rule, subject, *words)


def survey_of(directory, timeout):
    launch = Launch("node", {}, workdir=str(directory))
    return TargetContext(DirectoryFileSystem("/"), launch, Plan(timeout=timeout), lambda step: None)
