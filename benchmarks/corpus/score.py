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
    outcomes = Counter(found["outcome"] for found in record["healthy"]["findings"])
    confirmed = [(breakage, look) for breakage, look in _tried(stack, record) if look["error"]]
    return (
        outcomes["fail"],
        outcomes["warn"] + outcomes["unknown"],
        len(record["broken"]),
        len(confirmed),
        sum(look["status"] == 1 for _, look in confirmed),
        sum(_is_right(breakage, look) for breakage, look in confirmed),
    )


def misses(stack, record):
    healthy = record["healthy"]
    if healthy["error"]:
        yield f"{stack.name} is not healthy: {healthy['error']}"
    if healthy["status"] or len(healthy["findings"]) > MOST_WARNINGS:
        yield f"{stack.name} must pass, with at most {MOST_WARNINGS} warnings"
    for found in healthy["findings"]:
        if (found["rule"], found["subject"]) not in stack.warnings:
            yield f"{stack.name}: not known to be true: {_said([found])}"
    for breakage, look in _tried(stack, record):
        if look["error"] and not _is_right(breakage, look):
            expected = f"{breakage.rule} {breakage.subject}"
            yield (
                f"{stack.name}, {breakage.name}: expected {expected}, got {_said(look['findings'])}"
            )
        elif not look["error"] and look["status"]:
            yield (
                f"{stack.name}, {breakage.name}: the job runs, "
                f"and envcheck says {_said(look['findings'])}"
            )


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
