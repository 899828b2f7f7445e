"""Records held to the targets, and their table."""

from collections import Counter

from benchmarks.corpus.breakages import BREAKAGES

MOST_WARNINGS = 3
COLUMNS = (
    "Stack",
    "Versions",
    "Failures",
    "Warnings",
    "Breakages",
    "Confirmed",
    "Caught",
    "Right cause first",
)


def counts(stack, record):
    at_any_tier = {
        (found["outcome"], found["rule"], found["subject"])
        for _, verdict in _verdicts(record["healthy"])
        for found in verdict["findings"]
    }
    outcomes = Counter(outcome for outcome, _, _ in at_any_tier)
    confirmed = [(breakage, look) for breakage, look in _tried(stack, record) if look["error"]]
    return (
        outcomes["fail"],
        outcomes["warn"] + outcomes["unknown"],
        len(record["broken"]),
        len(confirmed),
        sum(look["status"] == 1 for _, look in confirmed),
        sum(
            all(_is_right(breakage, verdict) for _, verdict in _verdicts(look))
            for breakage, look in confirmed
        ),
    )


def misses(stack, record):
    healthy = record["healthy"]
    if healthy["error"]:
        yield f"{stack.name} is not healthy: {healthy['error']}"

    for tier, verdict in _verdicts(healthy):
        where = f"{stack.name} at {tier}"
        if verdict["status"] or len(verdict["findings"]) > MOST_WARNINGS:
            yield f"{where} must pass, with at most {MOST_WARNINGS} warnings"
        for found in verdict["findings"]:
            if (found["rule"], found["subject"]) not in stack.warnings:
                yield f"{where}: not known to be true: {_said([found])}"

    for breakage, look in _tried(stack, record):
        for tier, verdict in _verdicts(look):
            where = f"{stack.name} at {tier}, {breakage.name}"
            said = _said(verdict["findings"])
            if look["error"] and not _is_right(breakage, verdict):
                yield f"{where}: expected {breakage.rule} {breakage.subject}, got {said}"
            elif not look["error"] and verdict["status"]:
                yield f"{where}: the job runs, and envcheck says {said}"


def _verdicts(look):
    """Each tier at which envcheck was run, with its verdict."""
    yield "static", look
    if "exec" in look:
        yield "exec", look["exec"]


def table(records):
    """Markdown, from each stack's record."""
    figures = {stack: counts(stack, record) for stack, record in records.items()}
    rows = [
        (stack.name, _versions(stack, records[stack]), *each) for stack, each in figures.items()
    ]
    rows.append(("all", "", *map(sum, zip(*figures.values(), strict=True))))
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in (COLUMNS, ["---"] * len(COLUMNS), *rows)
    )


def _tried(stack, record):
    return [
        (each, record["broken"][each.name])
        for each in BREAKAGES[stack.name]
        if each.name in record["broken"]
    ]


def _is_right(breakage, look):
    return look["status"] == 1 and any(
        (first["outcome"], first["rule"]) == ("fail", breakage.rule)
        and breakage.subject in first["subject"]
        for first in look["findings"][:1]
    )


def _said(findings):
    return next(
        (f"{f['outcome']} {f['rule']} {f['subject']}: {f['message']}" for f in findings), "nothing"
    )


def _versions(stack, record):
    return ", ".join(f"{name} {record['versions'][name]}" for name in stack.shown.split())
