"""What the kernel does when it is asked to run a file.

It gets to a program, perhaps through scripts, or it fails for a reason that the files show. The
first line of a script is read as Linux reads it (fs/binfmt_script.c), and the arguments of `env`
as GNU coreutils reads them.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
from string import Template

from envcheck.core.context import TargetContext
from envcheck.core.facts.loading import Copy, Obstacle, Problem, obstacle_problem
from envcheck.core.filesystem import DIRECTORY, FILE, LINK, Unreadable, absolute_path
from envcheck.core.formats.elf import MAGIC, ElfError, ForeignElf
from envcheck.core.formats.file_kinds import HEAD_SIZE, detect_foreign_system, is_lfs_pointer
from envcheck.core.loader.binaries import Binary

MAX_SCRIPTS = 5  # in one execve; a sixth gives ELOOP
MAX_SHEBANG = 256  # BINPRM_BUF_SIZE

_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
# These take a carriage return for part of an option. Perl does not.
_STRICT_INTERPRETERS = re.compile(r"python[\d.t]*|(ba|da|a|k|z)?sh")
# How pip and conda start a Python whose path is too long for a first line, or has a blank
_EXEC_LINE = re.compile(
    rb"""#!/bin/sh\n'''exec' (?:"(/[^"$`\n]+)"|'(/[^'\n]+)'|(/[^\s"'$`]+)) "\$0" """
)
_ENV_VALUE_OPTIONS = ("-u", "--unset", "-C", "--chdir", "-a", "--argv0")
_ENV_SPLIT_OPTION = re.compile(r"-[iv]*S|--split-string=")

# Fields of the ELF header
_ELF_CLASS = slice(4, 5)
_ELF_MACHINE = slice(18, 20)
_ELF_ENTRY = slice(24, 32)
_ELF_CLASS_32 = b"\1"
# The ELF machine of the 32-bit programs that each 64-bit CPU may also run
_32_BIT_MACHINES = {"x86_64": 3, "aarch64": 40}


class CannotStart(Exception):
    """The files show that a command does not start."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.name)
        self.problem = problem


def find_program(context: TargetContext, command: str) -> Binary:
    """Return the program that ends up running when the file `command` is executed.

    Raises CannotStart, Unreadable, or ElfError for a program that may run and cannot be parsed.
    """
    path = command
    script_count = 0  # in the current execve
    visited: set[str] = set()

    while True:
        head = _read_executable(context, command, path)
        if not head.startswith(b"#!"):
            return _load_program(context, command, path, head)

        script_count += 1
        if script_count > MAX_SCRIPTS or path in visited:
            raise CannotStart(obstacle_problem(Obstacle.NESTED_SCRIPTS, command, path))
        visited.add(path)

        path, is_new_exec = _find_interpreter(context, command, path, head)
        if is_new_exec:
            script_count = 0


def find_unusable(
    context: TargetContext, name: str, directories: list[str] | None = None
) -> str | None:
    """Return a file of this name that a search of PATH skips, such as a non-executable one."""
    if "/" in name:
        paths = [absolute_path(name, context.launch.workdir)]
    else:
        directories = directories or context.path_directories()
        paths = [posixpath.join(directory, name) for directory in directories]

    for path in paths:
        with contextlib.suppress(Unreadable):  # `which` has already raised this, where it matters
            if context.tree.lstat(path) is not None:
                return path

    return None


def _read_executable(context: TargetContext, command: str, path: str) -> bytes:
    """Return the start of a file, if it is one that may be executed."""
    node = context.tree.stat(path)
    if node is None:
        link = context.tree.lstat(path)
        target = link.target if link is not None and link.kind == LINK else ""
        raise CannotStart(obstacle_problem(Obstacle.DANGLING_LINK, command, path, target))
    if node.kind != FILE:
        kind = "directory" if node.kind == DIRECTORY else "device, pipe or socket"
        raise CannotStart(obstacle_problem(Obstacle.NOT_A_FILE, command, path, kind))
    if not node.executable:
        raise CannotStart(obstacle_problem(Obstacle.NOT_EXECUTABLE, command, path))

    with context.tree.open(path) as blob:
        return blob.read(0, HEAD_SIZE)


def _find_interpreter(
    context: TargetContext, command: str, script: str, head: bytes
) -> tuple[str, bool]:
    """Return the file that runs a script, and whether it is started with a new execve.

    That is so where `env` or a shell starts it.
    """
    line = re.split(rb"[\n\0]", head[2:MAX_SHEBANG])[0]
    words = re.split(r"[ \t]+", _decode(line).strip(" \t"), maxsplit=1)
    name = words[0]
    argument = words[1] if len(words) > 1 else ""

    if not name:
        raise CannotStart(obstacle_problem(Obstacle.NO_SHEBANG, command, script))
    if len(line) == MAX_SHEBANG - 2 and not re.search(rb"\S[ \t]", line):
        raise CannotStart(obstacle_problem(Obstacle.LONG_SHEBANG, command, script))

    # The kernel does not search PATH: `#!python3` names a file in the working directory.
    interpreter = absolute_path(name, context.launch.workdir)
    if not context.tree.realpath(interpreter):
        raise CannotStart(_missing_interpreter(command, script, name, shown=interpreter))
    if argument.endswith("\r") and _STRICT_INTERPRETERS.fullmatch(posixpath.basename(name)):
        raise CannotStart(obstacle_problem(Obstacle.CARRIAGE_RETURN, command, script))

    if posixpath.basename(name) == "env":
        env_head = _read_executable(context, command, interpreter)
        env = _load_program(context, command, interpreter, env_head)
        program = _find_through_env(context, command, script, env=env, argument=argument)
        return program, True

    exec_line = _EXEC_LINE.match(head)
    if exec_line:
        python = _decode(b"".join(exec_line.groups(b"")))
        if not context.tree.realpath(python):
            raise CannotStart(_missing_interpreter(command, script, python))
        return python, True

    return interpreter, False


def _find_through_env(
    context: TargetContext, command: str, script: str, *, env: Binary, argument: str
) -> str:
    """Return the program that `env` starts.

    It gets the rest of the line as one word, unless -S splits that.
    """
    split_option = _ENV_SPLIT_OPTION.match(argument)
    if split_option and not env.search(rb"split-string"):
        raise CannotStart(obstacle_problem(Obstacle.ENV_CANNOT_SPLIT, command, script, env.path))

    variables = dict(context.env)
    if split_option:
        name = _read_split_string(argument[split_option.end() :], variables)
    elif argument.startswith("-") or "=" in argument:
        name = ""
    else:
        name = argument

    if not name:
        raise CannotStart(obstacle_problem(Obstacle.ENV_ARGUMENTS, command, script, argument))

    search_path = variables.get("PATH", "/bin:/usr/bin").split(":")
    directories = [absolute_path(directory, context.launch.workdir) for directory in search_path]
    program = context.which(name, directories) or find_unusable(context, name, directories)
    if program is not None and context.tree.realpath(program):
        return program

    if not split_option and re.search(r"[ \t]", name):
        raise CannotStart(obstacle_problem(Obstacle.ENV_ARGUMENTS, command, script, argument))
    raise CannotStart(_missing_interpreter(command, script, name))


def _read_split_string(text: str, variables: dict[str, str]) -> str:
    """Return the program that `env -S TEXT` names, and apply its assignments to `variables`."""
    try:
        words = shlex.split(text.replace("\\_", " "), comments=True)
    except ValueError:  # an open quote, which env refuses too
        return ""

    expanded = iter([Template(word).safe_substitute(variables) for word in words])
    for word in expanded:
        if word in _ENV_VALUE_OPTIONS:
            next(expanded, None)
        elif word in ("-", "-i", "--ignore-environment"):
            variables.clear()
        elif word.startswith("-"):
            continue
        elif "=" in word:
            key, _, value = word.partition("=")
            variables[key] = value
        else:
            return word

    return ""


def _missing_interpreter(command: str, script: str, name: str, shown: str = "") -> Problem:
    """Return the problem of a script whose interpreter does not exist."""
    if name.endswith("\r"):
        return obstacle_problem(Obstacle.CARRIAGE_RETURN, command, script)
    return Problem("missing", script, shown or name, detail="interpreter")


def _load_program(context: TargetContext, command: str, path: str, head: bytes) -> Binary:
    """Return a file that is not a script as a program, if it is one for this system."""
    if not head.startswith(MAGIC):
        raise CannotStart(_identify_other_file(command, path, head))

    system = context.search_for(None)
    try:
        program = context.binaries.load(path)
        if program.machine != system.machine and system.loader:
            raise ForeignElf(f"built for {program.machine}")
    except ElfError as error:
        if _may_run_in_32_bits(context, head, system.machine):
            raise ElfError(f"{path} is a 32-bit program") from None

        problem = Problem(
            kind="invalid",
            consumer=path,
            name=posixpath.basename(command),
            provider=Copy(path, "path"),
            detail=str(error),
        )
        raise CannotStart(problem) from None

    # Some shared objects do run: those that name a loader, and those that need none, such as ld.so.
    has_entry_point = any(head[_ELF_ENTRY])
    if not program.elf.interpreter and (program.elf.needed or not has_entry_point):
        raise CannotStart(obstacle_problem(Obstacle.SHARED_LIBRARY, command, path))
    return program


def _may_run_in_32_bits(context: TargetContext, head: bytes, machine: str) -> bool:
    """Return whether an ELF file is for the 32-bit form of this CPU, and its loader exists."""
    if head[_ELF_CLASS] != _ELF_CLASS_32:
        return False
    if int.from_bytes(head[_ELF_MACHINE], "little") != _32_BIT_MACHINES.get(machine):
        return False

    loader = re.search(rb"/lib/ld-[\w.-]+", head)
    return loader is None or context.tree.is_file(_decode(loader.group()))


def _identify_other_file(command: str, path: str, head: bytes) -> Problem:
    """Return the problem of a file that is neither a script nor ELF."""
    if not head:
        return obstacle_problem(Obstacle.EMPTY, command, path)
    if is_lfs_pointer(head):
        return obstacle_problem(Obstacle.LFS_POINTER, command, path)
    if head.startswith(_BYTE_ORDER_MARKS):
        return obstacle_problem(Obstacle.BYTE_ORDER_MARK, command, path)

    system = detect_foreign_system(head)
    if system:
        return obstacle_problem(Obstacle.OTHER_SYSTEM, command, path, system)
    return obstacle_problem(Obstacle.NO_SHEBANG, command, path)


def _decode(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
