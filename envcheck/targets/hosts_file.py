"""The /etc/hosts of a sandbox with no network, in which a process can still look up its own host name."""

import os

# Apart from localhost's, as in Debian, so that a reverse look-up gives the host name back.
OWN_ADDRESS = "127.0.1.1"


def hosts_file() -> str:
    """Return its text, for a sandbox that has this machine's host name."""
    name = os.uname().nodename
    names = dict.fromkeys([name, name.partition(".")[0]])
    return f"127.0.0.1 localhost\n::1 localhost\n{OWN_ADDRESS} {' '.join(names)}\n"
