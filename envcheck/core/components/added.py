"""A component that another package adds.

It is plain data, so that it can travel to the target in the plan.
"""

from __future__ import annotations

from dataclasses import dataclass

from envcheck.core.components.spec import ComponentSpec, Source


@dataclass(frozen=True)
class AddedComponent:
    """The fields mean what those of `ComponentSpec` do."""

    name: str
    title: str
    source: Source
    names: tuple[str, ...]
    aliases: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    embedded: str = ""
    release_in_name: bool = True
    headers: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()
    packages: str = ""

    def to_spec(self) -> ComponentSpec:
        """Return it as a row of the table of components."""
        fields = {**vars(self), "embedded": self.embedded.encode()}
        return ComponentSpec(**fields)
