"""Turns the bytes of a file that a person wrote, such as a matrix or a hostfile, into text."""

import math

_ENCODINGS = [
    "utf_8",
    "cp1252",
    "utf_16",
    "utf_16_le",
    "utf_16_be",
    "utf_32",
    "utf_32_le",
    "utf_32_be",
]
_PREFERENCE = {"utf_8": 0, "cp1252": 1}  # the lowest wins, and the others come after these
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"  # Ctrl-Z


def decode_text(data: bytes) -> str | None:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252. Return None if the bytes are not text."""
    import charset_normalizer  # it takes long to import, and many runs read no such file

    # The library is tuned for prose. Left to itself, it rejects a short file that is mostly
    # punctuation, and may rank Windows-1252 above valid UTF-8.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )

    # It groups texts by their hash, which is the same for some bytes in Windows-1252 and in UTF-16.
    readings = []
    for match in matches:
        readings += [match, *match.submatch]

    plausible = [reading for reading in readings if _is_plausible(str(reading))]
    if not plausible:
        return None

    best = min(plausible, key=lambda reading: _PREFERENCE.get(reading.encoding, len(_PREFERENCE)))
    return str(best).lstrip(_BYTE_ORDER_MARK).removesuffix(_DOS_END_OF_FILE)


def _is_plausible(text: str) -> bool:
    """Return whether the text has no NUL and, unless it is empty, some ASCII."""
    lowest = min(text, default=" ")
    return lowest != "\0" and lowest.isascii()
