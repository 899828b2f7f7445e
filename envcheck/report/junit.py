"""JUnit XML: one case for each finding, named as the items of `envcheck.pytest_plugin.items` are.

GitLab shows a failure's text, dorny/test-reporter its `message`, and Jenkins both, so each holds the cause and the fix.
The file keeps to junit-10.xsd, which Jenkins' xUnit plugin enforces: a case has no properties, and no file or line.
"""

import re
import xml.etree.ElementTree as ElementTree
from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from envcheck.core.findings import Finding, Outcome
from envcheck.core.redaction import Redactor
from envcheck.model.components import effective_installations
from envcheck.model.report import Inspected, Report
from envcheck.release import VERSION
from envcheck.report.text import as_text, printable

_SKIPPED = (Outcome.SKIP, Outcome.UNKNOWN, Outcome.WAIVED)


def _class_name(target: str) -> str:
    """JUnit readers split a class name at its dots, and pytest a node id at "::", "/" and "["."""
    return re.sub(r"[^\w:@+-]|::", "_", target, flags=re.ASCII) or "matrix"


def case_name(found: Finding) -> str:
    return f"{found.rule}[{printable(' on '.join(filter(None, (found.subject, found.host))))}]"


def render(report: Report) -> str:
    return _document(report, list(_cases(report)), "0.000")


def merged(report: Report, pytests: str | None, problem: str, redactor: Redactor) -> str:
    """Return the findings that pytest selected or that fail the run, and the user's tests as pytest wrote them.

    `problem` says why pytest did not run all of the tests, if it did not.
    """
    cases = list(_cases(report))
    seconds = "0.000"

    suite = _parse_suite(pytests)
    if suite is not None:
        ran = list(suite.iter("testcase"))
        selected = set(map(_key, ran))
        findings = set(map(_key, cases))
        cases = [
            case for case in cases if _key(case) in selected or case.find("failure") is not None
        ]
        cases += [_users_case(case, redactor) for case in ran if _key(case) not in findings]
        seconds = suite.get("time", seconds)

    if problem:
        case = Element("testcase", classname="envcheck.pytest", name="pytest", time="0.000")
        SubElement(case, "error", message=problem).text = problem
        cases.append(case)
    return _document(report, cases, seconds)


def _parse_suite(text: str | None) -> Element | None:
    try:
        return next(ElementTree.fromstring(text or "").iter("testsuite"), None)
    except ElementTree.ParseError:
        return None


class Properties:
    """A plugin for pytest's own --junitxml. Its public way to these is a fixture, which items and xdist cannot use."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def pytest_sessionstart(self, session: Any) -> None:
        for plugin in session.config.pluginmanager.get_plugins():
            for name, value in (
                properties(self._report) if hasattr(plugin, "add_global_property") else ()
            ):
                plugin.add_global_property(name, value)


def properties(report: Report) -> Iterator[tuple[str, str]]:
    """With several targets, each one's are prefixed with its class."""
    yield "envcheck.version", VERSION
    yield "envcheck.verdict", report.verdict
    classes = class_names(report)
    for target in report.targets:
        prefix = f"{classes[target.name]}." if len(report.targets) > 1 else ""
        yield from (
            (prefix + printable(name), printable(value)) for name, value in _about(target) if value
        )


def _about(target: Inspected) -> Iterator[tuple[str, str | None]]:
    yield "target", target.name
    yield "id", target.id
    yield "digest", target.digest
    if (facts := target.facts) is None:
        return
    yield "tier", facts.tier
    yield "os", facts.system.os
    for name in facts.components:
        yield (
            f"version.{name}",
            ", ".join(
                dict.fromkeys(
                    c.version for c in effective_installations(facts, name)[0] if c.version
                )
            ),
        )


def class_names(report: Report) -> dict[str, str]:
    """Of two cases with the same names GitLab keeps one, so targets such as a.b and a_b are numbered."""
    seen: Counter[str] = Counter()
    classes = {}
    for target in dict.fromkeys([*report.by_target, *(each.name for each in report.targets)]):
        name = _class_name(target)
        seen[name] += 1
        classes[target] = name if seen[name] == 1 else f"{name}~{seen[name]}"
    return classes


def _cases(report: Report) -> Iterator[Element]:
    classes = class_names(report)
    for target, findings in report.by_target.items():
        yield from (
            _case(found, f"envcheck.{classes[target]}", report.strict) for found in findings
        )


def _key(case: Element) -> tuple[str | None, str | None]:
    return case.get("classname"), case.get("name")


def _case(found: Finding, classname: str, strict: bool) -> Element:
    case = Element("testcase", classname=classname, name=case_name(found), time="0.000")
    # GitLab and a plugin of Jenkins take this mark for a file to attach.
    text = as_text(found).replace("[[ATTACHMENT|", "[ [ATTACHMENT|")
    if found.blocks(strict):
        SubElement(case, "failure", type=found.outcome.value, message=text).text = text
    elif found.outcome in _SKIPPED:
        SubElement(case, "skipped", type=found.outcome.value, message=text).text = text
    else:
        SubElement(case, "system-out").text = f"{found.outcome.value.upper()} {text}\n"
    return case


def _users_case(case: Element, redactor: Redactor) -> Element:
    """Return the case of a user's test, redacted, and with what the schema has no place for moved to its output."""
    case.attrib = {
        name: value for name, value in case.attrib.items() if name in ("classname", "name", "time")
    }
    for recorded in case.findall("properties"):
        case.remove(recorded)
        lines = [f"{item.get('name')}={item.get('value')}\n" for item in recorded]
        SubElement(case, "system-out").text = "".join(lines)

    for node in case.iter():
        node.text = node.text and redactor.text(node.text)
        node.attrib = {name: redactor.text(value) for name, value in node.attrib.items()}
    return case


def _document(report: Report, cases: list[Element], seconds: str) -> str:
    tags = Counter(child.tag for case in cases for child in case)
    counts = {
        "tests": len(cases),
        "failures": tags["failure"],
        "errors": tags["error"],
        "skipped": tags["skipped"],
    }
    totals = {
        "name": "envcheck",
        **{name: str(number) for name, number in counts.items()},
        "time": seconds,
    }
    root = Element(
        "testsuites", {name: value for name, value in totals.items() if name != "skipped"}
    )
    suite = SubElement(root, "testsuite", totals)
    listed = SubElement(suite, "properties")
    listed.extend(
        [Element("property", name=name, value=value) for name, value in properties(report)]
    )
    suite.extend(cases)
    for node in suite:
        node.tail = "\n"
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
