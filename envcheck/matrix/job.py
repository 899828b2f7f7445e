"""The table `[job]`: whether the targets of a run are one job, and how its launcher reaches them."""

import re
from typing import Any

from envcheck.matrix.place import KeyLocation


def read_job(value: object, place: KeyLocation) -> dict[str, Any]:
    readers = {"together": _flag, "ssh_port": _port, "addresses": _addresses}
    return {
        key: readers[key](item, place.at(key)) for key, item in place.fields(value, readers).items()
    }


def _flag(value: object, place: KeyLocation) -> bool:
    return place.flag(value)


def _port(value: object, place: KeyLocation) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", str(value).strip()) and 0 < int(str(value)) < 65536):
        raise place.error("expected a port from 1 to 65535, such as 12345")
    return int(str(value))


def _addresses(value: object, place: KeyLocation) -> dict[str, str]:
    table = {
        name: (at.text(item).strip(), at)
        for name, item, at in place.entries(value, lambda key, _: key.strip())
    }
    for address, at in table.values():
        if not re.fullmatch(r"\w[\w.-]*", address, re.ASCII):
            raise at.error("expected a host name or an IPv4 address")
    return {name: address for name, (address, _) in table.items()}
