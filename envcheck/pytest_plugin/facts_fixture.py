"""The fixture `facts`. It is a plugin of its own, so that another plugin can keep the name."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from envcheck.core.facts.target import Facts


@pytest.fixture(scope="session")
def facts(envcheck_facts: Facts) -> Facts:
    """Everything that envcheck learned about the target."""
    return envcheck_facts
