"""Compares a platform such as linux/arm64/v8 with the one that --platform names."""

from __future__ import annotations

from envcheck.core.facts.target import Facts
from envcheck.targets.container.engine_images import architecture_of

# What a platform with no variant stands for (OCI image specification, image-index.md; containerd's platforms package).
_DEFAULT_VARIANTS = {"amd64": "v1", "arm64": "v8", "arm": "v7"}


def is_platform(platform: str, wanted: str) -> bool:
    """Return whether `platform` is the wanted one. If that names no variant, any will do."""
    system, architecture, variant = (platform + "//").split("/")[:3]
    if system != "linux" or architecture != architecture_of(wanted):
        return False

    return variant_of(wanted) in ("", variant or _DEFAULT_VARIANTS.get(architecture))


def distance(platform: str, wanted: str) -> tuple[bool, str]:
    """Return a key that sorts the wanted variant first, and then the one that runs on most CPUs."""
    return variant_of(platform) != variant_of(wanted), variant_of(platform)


def variant_of(platform: str) -> str:
    last = platform.rpartition("/")[2]
    return last if last.startswith("v") else ""


def explain_other_platform(facts: Facts, wanted: str | None) -> str | None:
    """Return why --platform cannot apply to a target that has only one platform, or None if it is that one."""
    if wanted is None:
        return None

    machine = facts.system.machine
    own = (
        f"linux/{architecture_of(machine)}"
        if machine.isidentifier()
        else "a platform that is not known"
    )
    if is_platform(own, wanted):
        return None
    return f"--platform {wanted} cannot apply: it is {own}, and has no other to choose. Leave --platform out."
