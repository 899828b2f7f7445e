"""The builtins and functions that change what a script's later commands see."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace

from envcheck.core.job import environments, programs
from envcheck.core.job.calls import Action, Frame
from envcheck.core.job.changes import CONDA_PROFILES, LOAD_COMMANDS
from envcheck.core.job.conditions import ALWAYS, MAYBE, NEVER
from envcheck.core.job.expansion import Parameters, is_known
from envcheck.core.job.reader import Reader
from envcheck.core.job.tokens import Operator, tokenize

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_ELEMENT_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\[[^=]*\]\+?=")
_DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
_READERS = ("read", "readarray", "mapfile", "getopts")  # they set the variables that they name
_OTHERS = ("source", ".", "eval", "cd", "pushd", "popd", "unset")
# Functions that a shell's start-up files define
_LOADERS = ("module", "ml", "spack", "pyenv", "nvm", "workon")
_UNKNOWN_DIRECTORY = "/$PWD"


class Builtins:
    """Runs builtins for a reader of commands, on its scope."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._scope = reader.scope

    def has(self, name: str) -> bool:
        """Return whether a command may change the shell that it is run in."""
        if name in (*_DECLARATIONS, *_OTHERS) or name in self._reader.functions:
            return True
        if _ELEMENT_ASSIGNMENT.match(name):
            return True
        if not self._reader.decides_conditions:
            return False

        if programs.PASSIVE_BUILTINS.fullmatch(name):
            return True
        return name in ("which", *_READERS, *_LOADERS, *programs.CONDAS)

    @staticmethod
    def count_assignments(words: list[str]) -> int:
        """Return how many of a command's first words are assignments."""
        for index, word in enumerate(words):
            if not _ASSIGNMENT.fullmatch(word):
                return index
        return len(words)

    def assign(
        self, words: list[str], parameters: Parameters, frame: Frame, *, export: bool = False
    ) -> None:
        """Apply those of the words that are assignments."""
        state = self._scope.state
        for match in filter(None, map(_ASSIGNMENT.fullmatch, words)):
            name, plus, value = match.groups()
            if value.startswith("("):
                self._assign_array(match, parameters, frame)
                continue

            if plus:
                value = state.variables.get(name, "") + value
            self._reader.changes.on_assignment(name, value, is_certain=frame.reach == ALWAYS)
            if export or self._reader.process.exports_all:
                state.exported.add(name)

    def run(self, argv: list[str], parameters: Parameters, frame: Frame) -> float | None:
        """Follow a command that `has` knows. Return the truth of its status, if that is known."""
        name, *arguments = argv
        reader = self._reader

        if name in reader.functions and name not in (*programs.CONDAS, *_LOADERS):
            own_parameters = replace(parameters, arguments=arguments)
            truth = reader.read_block(reader.functions[name], own_parameters, frame)
            return truth if reader.decides_conditions else MAYBE

        if name in (*programs.CONDAS, *_LOADERS):
            return self._run_manager(argv, frame)
        if name in ("cd", "pushd", "popd"):
            return self._change_directory(argv, frame)
        if name in ("command", "which", "type", "hash"):
            return self._run_lookup(argv, frame)

        element = _ELEMENT_ASSIGNMENT.match(name)
        if element:
            self._scope.state.forget(element[1])
        elif name in _DECLARATIONS:
            self._declare(argv, parameters, frame)
        elif name in ("source", ".") and arguments:
            self._source(argv, parameters, frame)
        elif name == "eval":
            self._eval(" ".join(arguments), parameters, frame)
        elif name in ("unset", *_READERS) or argv[:2] == ["printf", "-v"]:
            self._drop_values(argv, frame)

        return {"true": ALWAYS, ":": ALWAYS, "false": NEVER}.get(name)

    def start_shell(self, name: str, flags: str, frame: Frame) -> None:
        """Apply a shell's start-up files."""
        state = self._scope.state
        state.variables = state.list_environment()
        state.has_conda_hook = False

        if "l" in flags or "i" in flags:
            environments.mark_unread(self._scope, f"{name} -{flags}")
        elif name in ("ksh", "zsh"):  # they have builtins and start-up files of their own
            environments.mark_unread(self._scope, name)
        elif name == "bash":
            self._start_bash(frame)

    def enter_conda_environment(
        self, options: dict[str, str], operands: list[str], frame: Frame
    ) -> bool:
        """Apply `conda activate` or `conda run`. Return whether the environment was found."""
        scope = self._scope
        name = environments.name_conda_environment(options, operands)
        prefix = environments.find_conda_prefix(
            scope, name or scope.variables.get("CONDA_PREFIX", "base")
        )
        if prefix is None:
            if name and environments.knows_all_conda_environments(scope, name):
                self._reader.record(Action.ACTIVATE_ABSENT, [name], frame)
            environments.mark_unread(scope, f"the activation of {name or 'conda'}")
            return False

        environments.enter_conda_environment(scope, prefix)
        if frame.reach != ALWAYS:
            scope.state.guessed.add("PATH")
        if "--cwd" in options:
            scope.state.workdir = scope.absolute_path(options["--cwd"])

        for script in scope.glob(prefix, "etc/conda/activate.d/*.sh"):
            self._source_file(script, Parameters("sh", []), frame)
        return True

    def _start_bash(self, frame: Frame) -> None:
        variables = self._scope.variables
        if any(name.startswith("BASH_FUNC_") for name in variables):
            environments.mark_unread(self._scope, "an exported function")

        parameters = Parameters("bash", [])
        path = self._reader.expander.expand_word(variables.get("BASH_ENV", ""), parameters)
        if path and (self._scope.first_file([path]) or not is_known(path)):
            self._apply_sourced_file(path, [], parameters, frame)

    def _assign_array(
        self, assignment: re.Match[str], parameters: Parameters, frame: Frame
    ) -> None:
        name, plus, text = assignment.groups()
        state = self._scope.state
        earlier = state.arrays.get(name) if plus else []

        words = [token for token in tokenize(text[1:-1]) if not isinstance(token, Operator)]
        elements = self._reader.expander.expand_words(words, parameters)
        if earlier is not None and frame.reach == ALWAYS:
            state.arrays[name] = earlier + elements
        elif earlier and self._reader.decides_conditions:
            state.arrays[name] = [*earlier, f"${name}"]  # its first elements are still known
        else:
            state.forget(name)

    def _declare(self, argv: list[str], parameters: Parameters, frame: Frame) -> None:
        is_export = argv[0] == "export" or "-x" in argv
        self.assign(argv[1:], parameters, frame, export=is_export)
        if not is_export:
            return

        self._scope.state.exported.update(filter(str.isidentifier, argv[1:]))
        if any(word.startswith(("$", "`")) for word in argv[1:]):  # as in export $(cat .env)
            environments.mark_unread(self._scope, "an export")

    def _drop_values(self, argv: list[str], frame: Frame) -> None:
        if "-f" in argv:  # functions
            return

        state = self._scope.state
        for name in filter(str.isidentifier, argv[1:]):
            if argv[0] == "unset" and frame.reach == ALWAYS:
                state.variables.pop(name, None)
            elif argv[0] != "unset" or name in state.variables:
                state.forget(name)

    def _change_directory(self, argv: list[str], frame: Frame) -> float | None:
        """Follow `cd`, and return the truth of its status if that is known."""
        reader = self._reader
        state = self._scope.state
        directory = argv[-1] if len(argv) > 1 else state.variables.get("HOME", "-")
        if argv[0] == "popd" or directory == "-":
            state.workdir = _UNKNOWN_DIRECTORY
            return None

        reader.record(Action.ENTER, [directory], frame)
        path = self._scope.absolute_path(directory)
        must_work = frame.is_vital and not frame.is_guarded
        if not reader.decides_conditions:
            state.workdir = path
            return None

        if must_work or self._scope.realpath(path):
            state.workdir = path if frame.reach == ALWAYS else _UNKNOWN_DIRECTORY
            return ALWAYS
        if is_known(path) and not reader.may_appear(path):
            return NEVER

        state.workdir = _UNKNOWN_DIRECTORY
        return None

    def _eval(self, code: str, parameters: Parameters, frame: Frame) -> None:
        self._reader.changes.on_eval(code)
        is_unknown = code.lstrip().startswith(("$(", "`", "${"))
        if is_unknown and self._reader.decides_conditions:
            environments.apply_eval(self._scope, code)
        else:
            self._reader.read_code(code, parameters, frame)

    def _run_lookup(self, argv: list[str], frame: Frame) -> float | None:
        """Follow `command`, or return whether `command -v`, `which` or `type` finds a program."""
        if argv[0] == "command" and programs.unwrap(argv) is not None:
            self._reader.read_program(argv, frame)
            return None

        name = argv[-1]
        if is_known(name) and self._scope.find_command(name):
            return ALWAYS
        return MAYBE

    def _run_manager(self, argv: list[str], frame: Frame) -> float | None:
        """Follow conda, or a function such as `module`."""
        reader = self._reader
        name = argv[0]
        is_activation = name in programs.CONDAS and argv[1:2] == ["activate"]
        if not reader.decides_conditions or (name in programs.CONDAS and not is_activation):
            with self._scope.enter_child():
                reader.read_program(argv, frame)
            return None

        reader.changes.on_program(argv)
        state = self._scope.state
        if not is_activation:
            if argv[:2] in LOAD_COMMANDS or name not in ("module", "pyenv", "spack"):
                environments.mark_unread(self._scope, " ".join(argv[:2]))
            return MAYBE if frame.is_guarded else ALWAYS

        if not state.has_conda_hook and not state.unread_code:
            reader.record(Action.ACTIVATE_WITHOUT_HOOK, argv, frame)
            return None

        options, operands = programs.split_options(argv[2:], programs.WRAPPERS[name].value_options)
        if not options and not operands:
            operands = ["base"]
        return ALWAYS if self.enter_conda_environment(options, operands, frame) else None

    def _source(self, argv: list[str], parameters: Parameters, frame: Frame) -> None:
        builtin, name, *arguments = argv
        reader = self._reader
        if reader.decides_conditions and builtin == "source" and reader.process.is_dash:
            reader.record(Action.SOURCE_IN_DASH, [name], frame)
            return

        if posixpath.basename(frame.file) == "nvidia_entrypoint.sh" and "$" in name:
            # It sources each script of this directory, and most of them only print.
            directory = posixpath.dirname(frame.file) + "/entrypoint.d"
            for script in self._scope.glob(directory, "*.sh"):
                reader.read_file(script, replace(parameters, arguments=[]), frame)
            return

        path = self._scope.find_command(name, search_workdir=True)
        reader.record(Action.SOURCE, [path or name], frame)
        is_managers_own = reader.changes.on_source(name, arguments)
        if reader.decides_conditions:
            self._apply_sourced_file(path or name, arguments, parameters, frame)
        elif path and not is_managers_own:
            self._source_file(path, replace(parameters, arguments=arguments), frame)

    def _apply_sourced_file(
        self, path: str, arguments: list[str], parameters: Parameters, frame: Frame
    ) -> None:
        scope = self._scope
        prefix = posixpath.dirname(posixpath.dirname(path))
        is_activation = posixpath.basename(path) == "activate"

        if not is_known(path) and not self._may_name_a_file(path):
            return

        if scope.read_script(scope.absolute_path(path)) is None:
            if not is_activation or not is_known(path) or self._reader.may_appear(path):
                environments.mark_unread(scope, f"source {path}")
        elif path.endswith(CONDA_PROFILES):
            scope.state.has_conda_hook = True
        elif is_activation and scope.realpath(f"{prefix}/conda-meta"):
            scope.state.has_conda_hook = True
            self.enter_conda_environment({}, arguments or [prefix], frame)
        elif is_activation:
            self._activate_venv(path, parameters, frame)
        else:
            own_parameters = replace(parameters, arguments=arguments or parameters.arguments)
            self._source_file(path, own_parameters, frame)

    def _may_name_a_file(self, path: str) -> bool:
        """Return whether some file starts as a path does, whose last name is partly unknown."""
        known, rest = re.split("[$`]", path, maxsplit=1)
        directory, start = posixpath.split(known)
        if not directory or "/" in rest or self._reader.mounts.find_volume(directory):
            return True

        ending = re.search(r"[)}]([\w.-]*)$", rest)
        pattern = f"{start}*{ending[1] if ending else ''}"
        return bool(self._scope.glob(self._scope.absolute_path(directory), pattern))

    def _activate_venv(self, script: str, parameters: Parameters, frame: Frame) -> None:
        """Read a venv's script, which may name the directory that the venv was moved from."""
        state = self._scope.state
        old_path = state.variables.get("PATH", "")
        was_guessed = "PATH" in state.guessed
        self._source_file(script, replace(parameters, arguments=[]), frame)

        state = self._scope.state
        if not is_known(state.variables.get("PATH", "")):
            state.variables["PATH"] = old_path
            environments.enter_venv(self._scope, posixpath.dirname(posixpath.dirname(script)))
        if frame.reach == ALWAYS and not was_guessed:
            state.guessed.discard("PATH")

    def _source_file(self, path: str, parameters: Parameters, frame: Frame) -> None:
        self._reader.read_file(path, parameters, replace(frame, is_sourced=True))
