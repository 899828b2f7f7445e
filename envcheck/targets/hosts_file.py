"""The /etc/hosts that lets a sandbox with no network look up its own host name."""

import os

# It differs from localhost's, as in Debian, so that a reverse look-up gives the host name back.
HOSTNAME_ADDRESS = "127.0.1.1"


def build_hosts_file() -> str:
    """Return the text of /etc/hosts for a sandbox that has this machine's host name."""
    full_name = os.uname().nodename
    short_name = full_name.partition(".")[0]
    names = " ".join(dict.fromkeys([full_name, short_name]))
    return f"127.0.0.1 localhost\n::1 localhost\n{HOSTNAME_ADDRESS} {names}\n"
