"""How reports speak of the kind of evidence behind findings."""

from collections import Counter
from collections.abc import Iterable

from envcheck.core.findings import Basis, Finding

BASIS_WORDS: dict[Basis, str] = {
    "files": "predicted from files",
    "run": "run without a GPU",
    "rehearsal": "run with a pretended GPU",
    "gpu": "run on a GPU",
}


def summarise_basis(findings: Iterable[Finding]) -> str:
    """Return how many findings rest on each kind of evidence, or "" if none says."""
    counts: Counter[Basis] = Counter(finding.basis for finding in findings if finding.basis)
    if not counts:
        return ""
    return ", ".join(f"{counts[basis]} {words}" for basis, words in BASIS_WORDS.items())
