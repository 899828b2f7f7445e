"""Takes the user's own secrets out of a report. The collector has taken out the target's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from envcheck.core.collect.environment import is_distinctive, mask, rewritten, secrets_of
from envcheck.core.findings import Finding
from envcheck.matrix import Matrix
from envcheck.matrix.model import Contains, references
from envcheck.report.model import Report


def given_secrets(env: Mapping[str, str], matrix: Matrix) -> list[str]:
    """Those of --env, and those that the matrix asserts."""
    return secrets_of([*env.items(), *_asserted(matrix)])


def without(report: Report, secrets: list[str]) -> Report:
    """This comes after the verdict, so it cannot change one."""
    distinctive = list(filter(is_distinctive, secrets))

    def in_names(text: str) -> str:
        return mask(text, distinctive)

    def cleaned(found: Finding) -> Finding:
        message, evidence, fix = rewritten((found.message, found.evidence, found.fix), lambda text: mask(text, secrets))
        target, subject, host = rewritten((found.target, found.subject, found.host), in_names)
        return replace(found, message=message, evidence=evidence, fix=fix, target=target, subject=subject, host=host)

    targets = (
        rewritten(target, in_names) if distinctive else replace(target, name=in_names(target.name))
        for target in report.targets
    )
    findings = (cleaned(found) if secrets or "://" in repr(found) else found for found in report.findings)
    return replace(report, targets=tuple(targets), findings=tuple(findings))


def _asserted(matrix: Matrix) -> Iterator[tuple[str, str]]:
    for part in (matrix, *(when.then for when in matrix.when)):
        for name, wanted in part.env.items():
            for value in wanted.elements if isinstance(wanted, Contains) else [wanted or ""]:
                if not (value.startswith("$") and references(value)):
                    yield from [(name, value), (name, value.replace("$$", "$"))]
