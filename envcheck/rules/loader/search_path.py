"""What is amiss in the loader's configuration."""

import re
from collections.abc import Iterator

from envcheck.core.findings import Evidence, Finding, Outcome, file_line, line
from envcheck.model.case import Case
from envcheck.model.wording import base, copies, listed
from envcheck.rules.engine.define import finding, rule
from envcheck.rules.engine.tags import Tag
from envcheck.rules.loader.fault_findings import grouped, link_to_faults, report
from envcheck.rules.loader.faults import Fault, faults
from envcheck.rules.loader.libraries import search_evidence

_LDCONFIG = "Run ldconfig as the last step of the image's build."


@rule("link-dangling", tags=[Tag.LOADING])
def link_dangling(case: Case) -> Iterator[Finding]:
    """A library's link leads nowhere.

    Cause: It was made by hand to a versioned file that an upgrade has since replaced. The loader passes over
    it, so this fails only if an entry point needs the library and no other copy is found. Links to the
    driver's libraries are left to the host.

    Fix: Point the link at the file that is there now, reinstall its package, or delete it.
    """
    dangling = case.facts.search_path.dangling

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem = group[0].problem
        link = next(path for path, state in problem.passed.items() if state == "dangling")
        target = next(
            (target for path, target in dangling.items() if base(path) == base(link)), "nothing"
        )
        message = (
            f"{group[0].effect}: {base(problem.consumer)} needs {problem.name}, and {link} leads to {target}, "
            "which does not exist."
        )
        fix = (
            f"Run: ln -sf {problem.better[0].path} {link}"
            if problem.better
            else f"Reinstall the package that provides {problem.name}."
        )
        return message, search_evidence(case, problem), fix

    groups = grouped(case, "link-dangling")
    yield from report(case, groups, wording)
    needed = {group[0].subject for group in groups}
    if case.matrix.fabric and "libibverbs.so.1" in map(
        base, dangling
    ):  # which verbs-library reports
        needed |= {"libibverbs.so", "libibverbs.so.1"}
    harmless = {path: target for path, target in dangling.items() if base(path) not in needed}
    for name in dict.fromkeys(map(base, harmless)):
        links = [
            line("link", f"{path} -> {target}")
            for path, target in harmless.items()
            if base(path) == name
        ]
        message = f"{name} is a link that leads nowhere. No entry point needs it, but linking or dlopen by that name would."
        yield finding(
            name,
            Outcome.WARN,
            message,
            links,
            "Point it at the file that is there now, or delete it.",
        )


@rule("ld-cache-stale", tags=[Tag.LOADING])
def ld_cache_stale(case: Case) -> Iterator[Finding]:
    """/etc/ld.so.cache does not match the libraries that are installed.

    Cause: Libraries were added, moved or removed after the last `ldconfig`, as `make install` and COPY do.
    The loader reads only the cache, never /etc/ld.so.conf. This fails if an entry point needs such a library.

    Fix: Run `ldconfig` as the last step of the image's build.
    """

    def wording(case: Case, group: list[Fault]) -> tuple[str, list[Evidence], str]:
        problem = group[0].problem
        needs = f"{group[0].effect}: {base(problem.consumer)} needs {problem.name}"
        if "uncached" in problem.passed.values():
            return (
                f"{needs}, which was installed after the last ldconfig.",
                search_evidence(case, problem),
                _LDCONFIG,
            )
        fix = f"Add {problem.better[0].folder} to /etc/ld.so.conf.d and run ldconfig."
        return (
            f"{needs}, which has moved since the last ldconfig.",
            search_evidence(case, problem),
            fix,
        )

    groups = grouped(case, "ld-cache-stale")
    yield from report(case, groups, wording)
    amiss = case.facts.search_path
    named = {
        base(path)
        for entry in case.entry_points
        for problem in entry.problems
        for path in problem.passed
    }
    evidence = [file_line("gone", path) for path in amiss.stale if base(path) not in named]
    evidence += [file_line("uncached", path) for path in amiss.uncached]
    if amiss.cache_error:
        yield finding(
            "/etc/ld.so.cache",
            Outcome.WARN,
            f"The loader ignores the cache: {amiss.cache_error}.",
            (),
            _LDCONFIG,
        )
    elif evidence and not groups:
        message = "The cache is out of date, though no entry point depends on that."
        yield finding("/etc/ld.so.cache", Outcome.WARN, message, evidence[:20], _LDCONFIG)


@rule("empty-path-element", tags=[Tag.LOADING])
def empty_path_element(case: Case) -> Iterator[Finding]:
    """LD_LIBRARY_PATH has an empty element, which means the working directory.

    Cause: `LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH` while the variable was unset. It is nearly always harmless,
    and fails only if an entry point takes a library from the working directory.

    Fix: Remove the stray colon. To append safely, write `/x${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}`.
    """
    value = case.facts.env.get("LD_LIBRARY_PATH", "")
    elements = re.split("[:;]", value)
    if not value or all(elements):
        return
    cleaned = ":".join(filter(None, elements))
    fix = f"Set LD_LIBRARY_PATH={cleaned}" if cleaned else "Unset LD_LIBRARY_PATH."
    found = [(entry, library.copy) for entry in case.entry_points for library in entry.libraries]
    found += [
        (entry, problem.provider)
        for entry in case.entry_points
        for problem in entry.problems
        if problem.provider
    ]
    taken = {
        copy: entry
        for entry, copy in reversed(found)
        if copy.via == "ld_library_path" and not copy.folder
    }
    evidence = [line("value", value), *copies(case.facts, (("loads", copy) for copy in taken))]
    message = "LD_LIBRARY_PATH has an empty element, so the loader searches the working directory"
    if taken:
        names = listed([base(copy.path) for copy in taken])
        message += f", and {next(iter(taken.values())).label} takes {names} from {case.facts.system.workdir}."
    result = finding(
        "LD_LIBRARY_PATH",
        Outcome.FAIL if taken else Outcome.WARN,
        message + "." * (not taken),
        evidence,
        fix,
    )
    yield link_to_faults(
        case, result, [fault for fault in faults(case) if fault.rule == "empty-path-element"]
    )
