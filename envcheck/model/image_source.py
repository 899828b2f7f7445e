"""Says which copy of an image was checked. A local tag may be older than the registry's."""

from envcheck.model.report import InspectedTarget

_SOURCE_WORDS = {
    "local": "the local copy",
    "pulled": "pulled from the registry",
    "registry": "read from the registry",
}


def describe_source(target: InspectedTarget) -> str:
    """Return a clause on where an image came from, or "" for any other target."""
    if target.facts is None:
        return ""
    return _SOURCE_WORDS.get(target.facts.image_source, "")
