"""Places in this repository."""

from pathlib import Path

PROJECT = Path(__file__).parents[2]
EXAMPLES = PROJECT / "examples"
CORE = sorted((PROJECT / "envcheck" / "core").rglob("*.py"))
