"""What managers of environments, and wrappers such as `env` and `gosu`, do to a shell's state.

Each function changes the scope as the real program would. Where that cannot be told, it notes the
command as code that was not read.
"""

from __future__ import annotations

import posixpath
import re

from envcheck.core.job import programs
from envcheck.core.job.accounts import try_find_account
from envcheck.core.job.expansion import is_known
from envcheck.core.job.programs import WrappedCommand
from envcheck.core.job.scope import Scope

UNKNOWN_USER = "$USER"

_CONDA_HOOK = re.compile(r"\$\(.*\b(conda|mamba|micromamba)\b.*\bhook\b")
_CONDA_SETTINGS = ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS", "CONDARC", "MAMBARC")
_POETRY_ENVIRONMENTS = ".cache/pypoetry/virtualenvs/*"
_PIPENV_ENVIRONMENTS = ".local/share/virtualenvs/*"
# The options with which `uv run` makes an environment of its own
_UV_MAKES_ENVIRONMENT = ("--with", "-w", "--with-editable", "--with-requirements", "--isolated")
_UV_READS_VARIABLES = "--env-file"


def mark_unread(scope: Scope, command: str) -> None:
    """Take note of a command that may have set any variable."""
    scope.state.unread_code = scope.state.unread_code or command


def apply_eval(scope: Scope, code: str) -> None:
    """Apply an `eval` of what some program prints."""
    hook = _CONDA_HOOK.search(code)
    if hook is None:
        mark_unread(scope, "an eval")
        return

    scope.state.has_conda_hook = True
    program = re.search(r"/\S+(?=/(conda)?bin/conda\b)", code)
    if program:
        scope.conda_roots.append(program.group())

    # Conda's own hook activates the base environment, by default.
    base = find_conda_prefix(scope, "base")
    if hook[1] == "conda" and base and "CONDA_PREFIX" not in scope.variables:
        enter_conda_environment(scope, base)


def name_conda_environment(options: dict[str, str], operands: list[str]) -> str:
    """Return the name or path that `conda run` or `conda activate` is given, or ""."""
    names = [options[key] for key in ("-p", "--prefix", "-n", "--name") if key in options]
    return next(iter(names + operands), "")


def find_conda_prefix(scope: Scope, environment: str) -> str | None:
    """Return the prefix of an environment that is given by name or by path."""
    for prefix in scope.list_conda_prefixes(environment):
        if scope.realpath(f"{prefix}/conda-meta"):
            return prefix
        if environment != "base" and scope.find_python([f"{prefix}/bin"]):
            return prefix
    return None


def knows_all_conda_environments(scope: Scope, environment: str) -> bool:
    """Return whether an environment that was not found is surely absent."""
    if not is_known(environment) or find_conda_prefix(scope, "base") is None:
        return False
    if any(name in scope.variables for name in _CONDA_SETTINGS):
        return False

    directories = [*scope.list_conda_prefixes("base"), "/etc/conda", scope.variables.get("HOME")]
    for directory in directories:
        for name in (".condarc", "condarc", ".mambarc"):
            if "envs_" in (scope.read_script(f"{directory}/{name}") or ""):
                return False

    return True


def enter_conda_environment(scope: Scope, prefix: str) -> None:
    """Put a conda environment on PATH. Its scripts in activate.d are left to the caller."""
    _prepend_to_path(scope, f"{prefix}/bin")
    scope.state.export("CONDA_PREFIX", prefix)


def enter_venv(scope: Scope, prefix: str) -> None:
    _prepend_to_path(scope, f"{prefix}/bin")
    scope.state.export("VIRTUAL_ENV", prefix)


def apply_wrapper(scope: Scope, name: str, wrapped: WrappedCommand, *, is_certain: bool) -> None:
    """Apply what a wrapper other than `conda run` does before it runs its command."""
    options = wrapped.options
    directory = _get_option(options, "-C", "--chdir", "--directory")
    if directory and name in ("env", "poetry", "uv"):
        scope.state.workdir = scope.absolute_path(directory)

    if name == "env":
        scope.variables.pop(_get_option(options, "-u", "--unset"), None)
        if {"-", "-i", "--ignore-environment"}.intersection(options):
            mark_unread(scope, "env -i")
    elif name == "uv":
        _apply_uv(scope, options)
    elif name == "poetry":
        _apply_project_manager(scope, name, _POETRY_ENVIRONMENTS)
    elif name == "pipenv":
        _apply_project_manager(scope, name, _PIPENV_ENVIRONMENTS)
    elif name == "pixi":
        _apply_pixi(scope, options)
    elif name in programs.USER_SWITCHERS:
        switch_user(scope, name, _name_user(name, wrapped) if is_certain else UNKNOWN_USER)


def complete_uv_command(wrapped: WrappedCommand) -> list[str]:
    """Return the command that `uv run` starts, which may be given only a script or a module."""
    if "-m" in wrapped.options or "--module" in wrapped.options:
        return ["python", "-m", *wrapped.argv]
    if wrapped.argv and wrapped.argv[0].endswith(".py"):
        return ["python", *wrapped.argv]
    return wrapped.argv


def switch_user(scope: Scope, program: str, user: str) -> None:
    scope.state.user = user
    if program in ("su", "sudo"):  # their own settings say which variables they keep
        mark_unread(scope, program)

    account = try_find_account(scope.tree, user)
    if account is not None and program != "setpriv":
        scope.state.export("HOME", account.home)


def _name_user(program: str, wrapped: WrappedCommand) -> str:
    options = wrapped.options
    if wrapped.operands:
        return wrapped.operands[0]

    user = _get_option(options, "-u", "--user", "--reuid")
    if not user:
        return "root" if program == "sudo" else UNKNOWN_USER

    group = _get_option(options, "-g", "--group", "--regid")
    has_other_groups = {"--groups", "--init-groups", "--keep-groups", "-G"}.intersection(options)
    if group and not has_other_groups:
        return f"{user}:{group}"
    return user


def _apply_uv(scope: Scope, options: dict[str, str]) -> None:
    """See docs.astral.sh/uv/concepts/projects/config, "Project environment path"."""
    if {*_UV_MAKES_ENVIRONMENT, _UV_READS_VARIABLES}.intersection(options):
        mark_unread(scope, "uv run")

    active = scope.variables.get("VIRTUAL_ENV")
    project = _find_uv_project(scope, options)
    if project is None or (active and "--active" in options):
        parent = _find_upwards(scope, ".", ".venv/pyvenv.cfg")
        if active or parent:
            enter_venv(scope, active or f"{parent}/.venv")
        return

    if "--no-sync" not in options and "UV_NO_SYNC" not in scope.variables:
        scope.state.installer = "uv run"

    # A member of a workspace uses the environment at the workspace's root.
    name = scope.variables.get("UV_PROJECT_ENVIRONMENT", ".venv")
    root = _find_upwards(scope, project, posixpath.join(name, "bin/python"))
    if root is None:
        mark_unread(scope, "uv run")
    else:
        enter_venv(scope, posixpath.join(root, name))


def _find_uv_project(scope: Scope, options: dict[str, str]) -> str | None:
    if "--no-project" in options:
        return None
    start = options.get("--project") or scope.variables.get("UV_PROJECT", ".")
    return _find_upwards(scope, start, "pyproject.toml")


def _apply_project_manager(scope: Scope, name: str, pattern: str) -> None:
    """Enter the project's own .venv, or else the only one of a pattern in the user's home."""
    uses_no_venv = scope.variables.get("POETRY_VIRTUALENVS_CREATE") in ("false", "0")
    if "VIRTUAL_ENV" in scope.variables or uses_no_venv:
        return

    project = _find_upwards(scope, ".", ".venv/pyvenv.cfg")
    in_home = scope.glob(scope.variables.get("HOME", "/root"), f"{pattern}/pyvenv.cfg")
    if project:
        enter_venv(scope, posixpath.join(project, ".venv"))
    elif len(in_home) == 1:
        enter_venv(scope, posixpath.dirname(in_home[0]))

    # Their settings may name another, and their command may be one that the project defines.
    mark_unread(scope, f"{name} run")


def _apply_pixi(scope: Scope, options: dict[str, str]) -> None:
    name = _get_option(options, "-e", "--environment") or "default"
    start = options.get("--manifest-path", ".")
    project = _find_upwards(scope, start, f".pixi/envs/{name}/bin/python")
    if project:
        enter_conda_environment(scope, posixpath.join(project, ".pixi/envs", name))
    mark_unread(scope, "pixi run")


def _find_upwards(scope: Scope, start: str, name: str) -> str | None:
    """Return the nearest directory, from `start` upwards, that has a file of this name."""
    directory = scope.absolute_path(start)
    while not scope.first_file([posixpath.join(directory, name)]):
        if directory == posixpath.dirname(directory):
            return None
        directory = posixpath.dirname(directory)

    return directory


def _prepend_to_path(scope: Scope, directory: str) -> None:
    others = [other for other in scope.variables.get("PATH", "").split(":") if other != directory]
    scope.state.export("PATH", ":".join([directory, *others]))


def _get_option(options: dict[str, str], *names: str) -> str:
    return next((options[name] for name in names if name in options), "")
