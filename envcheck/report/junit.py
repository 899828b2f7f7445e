"""JUnit XML: one case for each finding, named as the items of `envcheck.session` are.

GitLab shows a failure's text, dorny/test-reporter its `message`, and Jenkins both, so each holds the cause and the fix.
"""

import re
import xml.etree.ElementTree as ElementTree
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from envcheck import __version__
from envcheck.core.collect.environment import mask
from envcheck.core.findings import Finding, Outcome
from envcheck.report.model import Inspected, Report
from envcheck.report.text import as_text, printable
from envcheck.rules.requirements import judged

_SKIPPED = (Outcome.SKIP, Outcome.UNKNOWN, Outcome.WAIVED)


def _class_name(target: str) -> str:
    """JUnit readers split a class name at its dots, and pytest a node id at "::", "/" and "["."""
    return re.sub(r"[^\w:@+-]|::", "_", target, flags=re.ASCII) or "matrix"


def case_name(found: Finding) -> str:
    return f"{found.rule}[{printable(' on '.join(filter(None, (found.subject, found.host))))}]"


def render(report: Report) -> str:
    return _document(report, list(_cases(report)), "0.000")


def merged(report: Report, pytests: str, secrets: Sequence[str]) -> str:
    """The findings that pytest selected, in their own form, and the user's tests as pytest wrote them."""
    suite = next(ElementTree.fromstring(pytests).iter("testsuite"))
    ran, own = list(suite.iter("testcase")), list(_cases(report))
    selected, findings = set(map(_key, ran)), set(map(_key, own))
    cases = [case for case in own if _key(case) in selected]
    cases += [_masked(case, secrets) for case in ran if _key(case) not in findings]
    return _document(report, cases, suite.get("time", "0.000"))


class Properties:
    """A plugin for pytest's own --junitxml. Its public way to these is a fixture, which items and xdist cannot use."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def pytest_sessionstart(self, session: Any) -> None:
        for plugin in session.config.pluginmanager.get_plugins():
            for name, value in properties(self._report) if hasattr(plugin, "add_global_property") else ():
                plugin.add_global_property(name, value)


def properties(report: Report) -> Iterator[tuple[str, str]]:
    """With several targets, each one's are prefixed with its class."""
    yield "envcheck.version", __version__
    yield "envcheck.verdict", report.verdict
    classes = class_names(report)
    for target in report.targets:
        prefix = f"{classes[target.name]}." if len(report.targets) > 1 else ""
        yield from ((prefix + printable(name), printable(value)) for name, value in _about(target) if value)


def _about(target: Inspected) -> Iterator[tuple[str, str | None]]:
    yield "target", target.name
    yield "id", target.id
    yield "digest", target.digest
    if (facts := target.facts) is None:
        return
    yield "tier", facts.tier
    yield "os", facts.system.os
    for name in facts.components:
        yield f"version.{name}", ", ".join(dict.fromkeys(c.version for c in judged(facts, name)[0] if c.version))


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
        yield from (_case(found, f"envcheck.{classes[target]}", report.strict) for found in findings)


def _key(case: Element) -> tuple[str | None, str | None]:
    return case.get("classname"), case.get("name")


def _case(found: Finding, classname: str, strict: bool) -> Element:
    case = Element("testcase", classname=classname, name=case_name(found), time="0.000")
    SubElement(SubElement(case, "properties"), "property", name="outcome", value=found.outcome.value)
    # GitLab and a plugin of Jenkins take this mark for a file to attach.
    text = as_text(found).replace("[[ATTACHMENT|", "[ [ATTACHMENT|")
    if found.blocks(strict):
        SubElement(case, "failure", message=text).text = text
    elif found.outcome in _SKIPPED:
        SubElement(case, "skipped", message=text).text = text
    else:
        SubElement(case, "system-out").text = f"{found.outcome.value.upper()} {text}\n"
    return case


def _masked(case: Element, secrets: Sequence[str]) -> Element:
    for node in case.iter():
        node.text = node.text and mask(node.text, secrets)
        node.attrib = {name: mask(value, secrets) for name, value in node.attrib.items()}
    return case


def _document(report: Report, cases: list[Element], seconds: str) -> str:
    tags = Counter(child.tag for case in cases for child in case)
    counts = {"tests": len(cases), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    totals = {"name": "envcheck", **{name: str(number) for name, number in counts.items()}, "time": seconds}
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals)
    listed = SubElement(suite, "properties")
    listed.extend([Element("property", name=name, value=value) for name, value in properties(report)])
    suite.extend(cases)
    for node in suite:
        node.tail = "\n"
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
