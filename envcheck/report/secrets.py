"""Gives the redactor the secrets that the user typed, and applies it to a report. The collector knows the target's."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from envcheck.core.ci_commands import escape_ci_commands
from envcheck.core.facts.checks import Checked
from envcheck.core.findings import Finding
from envcheck.core.redaction import Redactor
from envcheck.core.variables import rewritten
from envcheck.matrix import Matrix
from envcheck.matrix.model import Contains, references
from envcheck.model.report import Inspected, Report


def add_given_secrets(redactor: Redactor, env: Mapping[str, str], matrix: Matrix) -> None:
    """Teach the redactor the secrets of --env, and those that the matrix asserts or gives to a command."""
    redactor.add_variables([*env.items(), *_asserted_variables(matrix)])

    for part in (matrix, *(when.then for when in matrix.when)):
        for check in part.check:
            redactor.add_command_line(check.argv)


def redact_findings(findings: Sequence[Finding], redactor: Redactor) -> tuple[Finding, ...]:
    """Return the findings without their secrets."""
    in_name = cache(redactor.name)
    in_text = cache(redactor.text)

    def redact_finding(finding: Finding) -> Finding:
        finding = replace(
            finding,
            message=in_text(finding.message),
            details=tuple(
                replace(detail, values=rewritten(detail.values, in_text))
                for detail in finding.details
            ),
            waiver_note=in_text(finding.waiver_note),
            fix=in_text(finding.fix),
        )
        return rewritten(finding, in_name)

    return tuple(map(redact_finding, findings))


def redact_report(report: Report, redactor: Redactor) -> Report:
    """Return the report without its secrets. This comes after the verdict, so it cannot change one."""
    in_name = cache(redactor.name)
    in_text = cache(redactor.text)

    def redact_check(check: Checked) -> Checked:
        return replace(
            check,
            output=rewritten(check.output, in_text),
            forbidden=rewritten(check.forbidden, in_text),
        )

    def redact_target(target: Inspected) -> Inspected:
        # Facts are large. What needs no known value is hidden where a part of them is shown or written.
        if redactor.changes_names:
            target = rewritten(target, in_name)

        facts = target.facts
        if facts and facts.activation:  # an earlier release may have saved them
            activation = replace(facts.activation, command=redactor.words(facts.activation.command))
            facts = replace(facts, activation=activation)
        if facts and facts.checks:
            facts = replace(facts, checks=tuple(map(redact_check, facts.checks)))

        error = target.error and in_text(target.error)
        return replace(target, name=in_name(target.name), facts=facts, error=error)

    targets = tuple(map(redact_target, report.targets))
    findings = redact_findings(report.findings, redactor)
    return replace(report, targets=targets, findings=findings)


def render_json(data: Any) -> bytes:
    """Return plain values as JSON that holds no secret and no command for a CI runner."""
    redacted = rewritten(data, cache(Redactor().text))
    return escape_ci_commands(json.dumps(redacted, indent=1) + "\n").encode()


def _asserted_variables(matrix: Matrix) -> Iterator[tuple[str, str]]:
    for part in (matrix, *(when.then for when in matrix.when)):
        for name, wanted in part.env.items():
            for value in wanted.elements if isinstance(wanted, Contains) else [wanted or ""]:
                if not (value.startswith("$") and references(value)):
                    yield from [(name, value), (name, value.replace("$$", "$"))]
