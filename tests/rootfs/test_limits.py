"""Past each limit of docs/limits.md comes a clear refusal, within caps on memory and CPU time."""

import json
import os
import resource
import struct
import subprocess
import sys
from pathlib import Path

from tests.support.archives import Link, saved, tar, write
from tests.support.files import Files
from tests.support.linker import patched

MEMORY, CPU_SECONDS = 1 << 30, 60
TERABYTE = 1 << 40
# One child for all, since starting the command costs more than any of them.
CHILD = """
import contextlib, io, json, sys
from envcheck.cli.main import main
for name, argv in json.load(sys.stdin).items():
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
        status = main(argv)
    print(json.dumps([name, [status, " ".join(said.getvalue().split())]]), flush=True)
"""
CASES = {}


def past(status, *words):
    """For a function that writes the input, and returns the command's arguments."""
    return lambda make: CASES.setdefault(make.__name__, (make, status, words))


def sparse(path, start=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, TERABYTE)
    return path


def tiny(folder):
    root = Files(folder / "root", "/opt")
    root.write("/etc/os-release", 'PRETTY_NAME="Tiny"\n')
    return root


def with_matrix(folder, text):
    (folder / "gpu.toml").write_text(f"schema = 1\n{text}")
    return [tiny(folder).folder, "--matrix", folder / "gpu.toml"]


def with_program(folder, tags, body):
    """A command of one terabyte, whose body is at the address 1 MiB, after its dynamic section."""
    dynamic = b"".join(struct.pack("<QQ", *tag) for tag in tags)
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHI8xQ12xHHH6x", 2, 62, 1, 64, 64, 56, 3
    )
    segments = ((1, 0, TERABYTE), (2, 4096, len(dynamic)), (3, 2048, 16))
    header += b"".join(
        struct.pack("<I4xQQ8xQ16x", kind, at, at, size) for kind, at, size in segments
    )
    start = patched(patched(header.ljust(1 << 20, b"\0"), 2048, b"/lib/ld.so.2"), 4096, dynamic)
    sparse(tiny(folder).fresh("/usr/bin/job"), start + body).chmod(0o755)
    tiny(folder).library("/lib/ld.so.2", flags=["-nostdlib"])
    return with_matrix(folder, 'commands = ["job"]')


BODY = 1 << 20
STRINGS, SYMBOLS, HASH, GNU_HASH = (5, BODY), (6, BODY + 4096), (4, BODY), (0x6FFFFEF5, BODY)


@past(1, "FAIL library-damaged", "names take more than the limit of 128 MiB")
def names_that_overlap(folder):
    return with_program(folder, [STRINGS, *((1, at) for at in range(60_000))], b"x" * 1_000_000)


@past(1, "FAIL library-damaged", "a name is not terminated")
def a_long_name(folder):
    return with_program(folder, [STRINGS, (1, 0)], b"x" * (2 << 20))


@past(1, "UNKNOWN", "claims 4,000,001 rows, and the limit is 4,000,000")
def symbols(folder):
    return with_program(folder, [STRINGS, SYMBOLS, HASH], struct.pack("<II", 1, 4_000_001))


@past(1, "UNKNOWN", "a table claims", "the limit is")
def hash_buckets(folder):
    return with_program(
        folder, [STRINGS, SYMBOLS, GNU_HASH], struct.pack("<IIII", 1 << 30, 1, 0, 0)
    )


@past(1, "UNKNOWN", "hash table is not terminated")
def a_hole_in_the_hash_chains(folder):
    table = struct.pack("<IIIIII", 2, 1, 0, 0, 1, 100_001) + bytes(400_000) + b"\1"
    return with_program(folder, [STRINGS, SYMBOLS, GNU_HASH], table)


@past(0, "UNKNOWN", "/etc/ld.so.conf: larger than")
def a_text_file(folder):
    sparse(tiny(folder).fresh("/etc/ld.so.conf"))
    return [folder / "root"]


@past(0, "UNKNOWN", "/etc/ld.so.conf", "more than 32 files deep")
def includes(folder):
    for number in range(1500):
        tiny(folder).write(
            "/etc/ld.so.conf" + f".{number}" * bool(number), f"include /etc/ld.so.conf.{number + 1}"
        )
    return [folder / "root"]


def with_entrypoint(folder, script):
    files = {"usr/bin": None, "entry.sh": f'#!/bin/sh\nexport PATH=/opt/bin\n{script}\nexec "$@"\n'}
    files["bin/sh"] = Path("/bin/sh").resolve()
    return [write(folder / "a.tar", saved([tar(files)], Entrypoint=["/entry.sh"])), "-v"]


@past(0, "ENTRYPOINT activates was not applied")
def a_variable_that_doubles(folder):
    return with_entrypoint(folder, "A=x\n" + "A=$A$A\n" * 60)


@past(0, "ENTRYPOINT activates was not applied")
def arguments_that_double(folder):
    return with_entrypoint(folder, 'set -- "$@" "$@"\n' * 60)


@past(0, "ENTRYPOINT activates was not applied")
def a_function_that_calls_itself(folder):
    return with_entrypoint(folder, "f() { f; }\nf")


@past(3, "form a loop")
def links_in_a_layer(folder):
    return [write(folder / "a.tar", saved([tar({"a": Link("b"), "b": Link("a"), "a/file": ""})]))]


@past(3, "a path is longer than 4096")
def folders_in_a_layer(folder):
    return [write(folder / "a.tar", saved([tar({"a/" * 3000: None})]))]


@past(3, "saved.json", "the limit is 2 GiB")
def saved_facts(folder):
    return [sparse(folder / "saved.json", b'{"schema": 1')]


@past(3, "saved.json", "targets[0] exceeds the limit of 64 MiB or 1,000,000 values")
def tiny_values_in_saved_facts(folder):
    (folder / "saved.json").write_text('{"schema": 1, "targets": [[' + "{}," * 14_000_000 + "{}]]}")
    return [folder / "saved.json"]


@past(3, "saved.json", "the JSON is damaged")
def nesting_in_saved_facts(folder):
    (folder / "saved.json").write_text("[" * 1_000_000)
    return [folder / "saved.json"]


@past(2, "too large to be a matrix")
def a_matrix(folder):
    return [tiny(folder).folder, "--matrix", sparse(folder / "gpu.toml")]


@past(2, "too large to be a matrix")
def a_matrix_without_end(folder):
    return [tiny(folder).folder, "--matrix", "/dev/zero"]


@past(2, "nested too deeply")
def nesting_in_a_matrix(folder):
    return with_matrix(folder, "imports = " + "[" * 500_000)


@past(2, "gpu.toml", "nested too deeply")
def dots_in_a_key(folder):
    return with_matrix(folder, "a." * 400_000 + "a = 1")


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def test_input_past_a_limit_is_refused_under_a_cap(tmp_path):
    commands = {}
    for name, (make, _, _) in CASES.items():
        (tmp_path / name).mkdir()
        commands[name] = ["validate", *map(str, make(tmp_path / name))]
    env = {
        **os.environ,
        "COLUMNS": "500",
        "MALLOC_ARENA_MAX": "1",
    }  # each thread's arena reserves 64 MiB
    child = [sys.executable, "-c", CHILD]
    done = subprocess.run(
        child, input=json.dumps(commands), capture_output=True, text=True, env=env, preexec_fn=cap
    )
    for path in tmp_path.rglob("*"):
        if path.is_file() and path.stat().st_size == TERABYTE:
            path.unlink()  # or whatever copies the temporary folder fills a disk
    answers = dict(map(json.loads, done.stdout.splitlines()))
    assert list(answers) == list(CASES), done.stderr
    wrong = {
        name: answers[name]
        for name, (_, status, words) in CASES.items()
        if answers[name][0] != status or not all(word in answers[name][1] for word in words)
    }
    assert not wrong, json.dumps(wrong, indent=1)
