"""Reads `[job]`: whether the targets of a run are one job, and how its launcher reaches them."""

import re
from typing import Any

from envcheck.matrix.location import KeyLocation
from envcheck.matrix.simple_values import read_stripped

MAX_PORT = 65535


def read_job(value: object, location: KeyLocation) -> dict[str, Any]:
    readers = {"together": _read_together, "ssh_port": _read_port, "addresses": _read_addresses}

    table = location.read_fields(value, readers)
    return {key: readers[key](item, location.at(key)) for key, item in table.items()}


def _read_together(value: object, location: KeyLocation) -> bool:
    return location.read_flag(value)


def _read_port(value: object, location: KeyLocation) -> int:
    text = str(value)
    if not (re.fullmatch(r"[0-9]{1,5}", text.strip()) and 1 <= int(text) <= MAX_PORT):
        raise location.error(f"expected a port from 1 to {MAX_PORT}, such as 12345")
    return int(text)


def _read_addresses(value: object, location: KeyLocation) -> dict[str, str]:
    addresses = {}
    locations = {}
    for name, item, entry_location in location.read_entries(value):
        addresses[name] = read_stripped(item, entry_location)
        locations[name] = entry_location

    for name, address in addresses.items():
        if not re.fullmatch(r"\w[\w.-]*", address, re.ASCII):
            raise locations[name].error("expected a host name or an IPv4 address")

    return addresses
