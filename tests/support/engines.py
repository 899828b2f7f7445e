"""The machine's Docker behind a client that notes each call, and refuses some of them."""

import json
import os
import sys

from tests.support.needs import need_tool

CLIENT = """#!{python} -IS
import json, os, sys
words = sys.argv[1:]
with open({log!r}, "a") as log:
    print(json.dumps(dict(words=words, env=dict(os.environ))), file=log)
for word, error in {refuses!r}.items():
    if word in words:
        print(error, file=sys.stderr)
        sys.exit(125)
os.execv({docker!r}, ["docker", *(word for word in words if word not in {drops!r})])
"""


def wrap_docker(folder, monkeypatch, refuses=None, drops=()):
    """`refuses` gives the error for each word of a command line.

    Return a function that lists the calls of a verb.
    """
    log = folder / "docker.log"
    client = folder / "client/docker"
    client.parent.mkdir()
    settings = {"log": str(log), "refuses": refuses or {}, "drops": list(drops)}
    client.write_text(CLIENT.format(python=sys.executable, docker=need_tool("docker"), **settings))
    client.chmod(0o755)
    monkeypatch.setenv("PATH", f"{client.parent}:{os.environ['PATH']}")

    def calls(verb, part="words"):
        entries = map(json.loads, log.read_text().splitlines())
        return [entry[part] for entry in entries if entry["words"][0] == verb]

    return calls
