"""A matrix, once read and checked. In every table, None means "must not be there"."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from envcheck.core.knowledge.cuda import TOOLKITS, Toolkit
from envcheck.core.knowledge.gpus import GPUS, Gpu
from envcheck.core.version import Range, numbers

ANY = "*"  # in `env`: set, to any value

Versions = dict[str, Range | None]


class PlanNames(NamedTuple):
    imports: tuple[str, ...]
    commands: tuple[str, ...]
    variables: tuple[str, ...]


@dataclass(frozen=True)
class Waiver:
    rule: str
    reason: str
    subject: str | None = None  # exact or a glob; None is every subject
    until: date | None = None  # the last day on which it holds


@dataclass(frozen=True)
class Host:
    """A machine that the target must work on. What is None was not stated, and is not judged."""

    name: str
    model: str | None = None  # as written
    gpu: Gpu | None = None
    driver: str | None = None
    runtime: str = "docker"  # or cdi, gke, apptainer; "none" where the target is the machine itself
    source: str = ""  # where it was declared

    @property
    def stack(self) -> str | None:
        """cuda or rocm. NVIDIA numbers its drivers in hundreds, and AMD in units and tens."""
        if self.gpu is not None:
            return self.gpu.stack
        return None if self.driver is None else "cuda" if numbers(self.driver)[0] >= 100 else "rocm"


@dataclass(frozen=True)
class Vendor:
    """A site's own rows, which come before the shipped ones."""

    gpus: tuple[Gpu, ...] = ()
    cuda: tuple[Toolkit, ...] = ()

    @property
    def all_gpus(self) -> tuple[Gpu, ...]:
        return self.gpus + GPUS

    @property
    def toolkits(self) -> list[Toolkit]:
        """Oldest first."""
        rows = {toolkit.release: toolkit for toolkit in reversed(self.cuda + TOOLKITS)}
        return sorted(rows.values(), key=lambda toolkit: numbers(toolkit.release))


@dataclass(frozen=True)
class When:
    """Constraints that apply if every component of the condition is as stated."""

    condition: Versions
    then: Matrix
    reason: str = ""

    @property
    def label(self) -> str:
        return spell(self.condition)

    @property
    def note(self) -> str:
        """The sentence, with a space before it, that ends the message of a finding that this causes."""
        if not self.condition:
            return ""
        reason = f": {self.reason.removesuffix('.')}" if self.reason else ""
        return f" This applies with {self.label}{reason}."


@dataclass(frozen=True)
class Matrix:
    name: str = ""
    accelerator: str | None = None
    fabric: str | None = None  # infiniband, roce, efa or slingshot
    providers: tuple[str, ...] = ()  # of verbs, where they are not the fabric's usual one
    mpi: dict[str, bool] = field(default_factory=dict)  # gpu_aware and gpu_topology
    modules: tuple[str, ...] = ()  # must be loaded
    available_modules: tuple[str, ...] = ()
    forbid_modules: tuple[str, ...] = ()
    agree: tuple[str, ...] = ()  # components whose installations must all be of one version
    hosts: dict[str, Host] = field(default_factory=dict)
    vendor: Vendor = Vendor()
    imports: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    require: Versions = field(default_factory=dict)
    packages: Versions = field(default_factory=dict)  # by normalised distribution name
    env: dict[str, str | None] = field(default_factory=dict)
    allow: tuple[Versions, ...] = ()
    when: tuple[When, ...] = ()
    waive: tuple[Waiver, ...] = ()
    # What `apply_conditions` folded into the fields above: the top level, then each `when` that holds.
    applied: tuple[When, ...] = ()

    @property
    def layers(self) -> tuple[When, ...]:
        """The sets of constraints in force, each with its reason. All of them must be met."""
        return self.applied or (When({}, self),)

    def note(self, entry_point: str) -> str:
        """`When.note` for an import or command that only a `when` asks for; otherwise empty."""
        asking = (layer for layer in self.layers if entry_point in layer.then.imports + layer.then.commands)
        return next((layer.note for layer in asking), "")

    def plan_names(self) -> PlanNames:
        """What the collector must look at, before anything tells which conditions hold."""
        parts = (self, *(when.then for when in self.when))
        return PlanNames(
            tuple(dict.fromkeys(name for part in parts for name in part.imports)),
            tuple(dict.fromkeys(name for part in parts for name in part.commands)),
            tuple(dict.fromkeys(name for part in parts for name in part.env)),
        )


def spell(versions: Versions) -> str:
    """A table of components in words, such as "cuda 12.4 and no nccl"."""
    return " and ".join(
        f"no {name}" if wanted is None else name if wanted.text == "*" else f"{name} {wanted.text}"
        for name, wanted in versions.items()
    )
