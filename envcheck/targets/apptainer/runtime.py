"""The `apptainer` or `singularity` command, and the container that envcheck asks of it.

`exec` runs the image's environment scripts before any command. So that they run only when asked, and never at
tier static, a folder of ours is mounted over theirs. It holds one script, which exports the variables wanted.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envcheck.core.job.exports import HOME
from envcheck.core.loader.host_libraries import NVIDIA_MARKS
from envcheck.core.subjects.apptainer.data import ENV_FOLDER, HOST_FOLDERS
from envcheck.errors import TargetError, UsageError
from envcheck.targets.container import gpus
from envcheck.targets.hosts_file import hosts_file
from envcheck.targets.transport.collector import Command, swept
from envcheck.targets.transport.prefix import STARTUP

# Of the caller's variables, what the command itself needs. APPTAINERENV_* and APPTAINER_BIND would reach the job.
_PASSED = re.compile(
    r"PATH|HOME|USER|LD_LIBRARY_PATH|XDG_RUNTIME_DIR|(APPTAINER|SINGULARITY)_(CACHE|CONFIG)DIR"
)
_ISOLATED = (
    "--cleanenv",
    "--no-privs",
    "--pid",
    "--ipc",
    "--no-mount=home,cwd,tmp,hostfs,bind-paths",
    "--pwd=/",
)
_CHOOSES_GPUS = re.compile(r"--(nv|nvccli|rocm|device)(=.*)?")


def find_runtime() -> Runtime | None:
    program = shutil.which("apptainer") or shutil.which("singularity")
    return None if program is None else Runtime(os.path.abspath(program))


def gpu_options() -> tuple[str, ...]:
    """What hands this machine's GPUs to a container."""
    marks = {"--nv": NVIDIA_MARKS, "--rocm": (("/dev/kfd",),)}
    return tuple(option for option, rows in marks.items() if gpus.is_marked(rows))


def chooses_gpus(options: Sequence[str]) -> bool:
    return any(map(_CHOOSES_GPUS.fullmatch, options))


class Runtime:
    def __init__(self, program: str) -> None:
        self.name = os.path.basename(program)
        self._program = program
        self._env = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)}

    def _call(self, *words: str) -> tuple[str, str]:
        """Its stdout and stderr; empty if it does not run, which the first container then tells of."""
        try:
            done = subprocess.run(
                [self._program, *words], capture_output=True, env=self._env, timeout=STARTUP
            )
        except (OSError, subprocess.TimeoutExpired):
            return "", ""
        return os.fsdecode(done.stdout), os.fsdecode(done.stderr)

    @functools.cached_property
    def _build(self) -> dict[str, str]:
        return dict(
            line.split("=", 1) for line in self._call("buildcfg")[0].splitlines() if "=" in line
        )

    def check_options(self, options: Sequence[str]) -> None:
        if refused := re.search(
            r'Error for command "exec": (.*)', "".join(self._call("exec", *options, "--help"))
        ):
            raise UsageError(f"{self.name} refused an --engine-option: {refused[1]}")

    @property
    def own_tools(self) -> str:
        """The folder of the unsquashfs that comes with Apptainer's packages."""
        return os.path.join(self._build.get("LIBEXECDIR", "/usr/libexec"), "apptainer/bin")

    @property
    def allows_binds(self) -> bool:
        """Where the site forbids them, it goes on without ours."""
        path = self._build.get("APPTAINER_CONF_FILE") or self._build.get("SINGULARITY_CONF_FILE")
        with contextlib.suppress(OSError):
            return not (
                path and re.search(rb"(?m)^\s*user bind control\s*=\s*no", Path(path).read_bytes())
            )
        return True

    def command(
        self,
        scratch: Path,
        image: str,
        options: Sequence[str],
        argv: Sequence[str],
        env: Mapping[str, str] | None,
    ) -> Command:
        """`argv` with the variables `env`; with None, with those that the image's own scripts give."""
        own = [
            *_ISOLATED,
            f"--home={scratch}{HOME}:{HOME}",
            f"--bind={scratch}/hosts:/etc/hosts:ro",
        ]
        own += (
            []
            if any(option.startswith("--net") for option in options)
            else ["--net", "--network=none"]
        )
        own += [] if env is None else [f"--bind={_exporting(scratch, env)}:{ENV_FOLDER}:ro"]
        places = {f"{prefix}_TMPDIR": str(scratch) for prefix in ("APPTAINER", "SINGULARITY")}
        return Command(
            [self._program, "--quiet", "exec", *own, *options, image, *argv],
            {**self._env, **places},
        )


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """With the container's /tmp, /var/tmp and /etc/hosts. It is removed even if this process is killed."""
    parent = (
        os.environ.get("APPTAINER_TMPDIR")
        or os.environ.get("SINGULARITY_TMPDIR")
        or tempfile.gettempdir()
    )
    parent = (
        "/tmp" if re.search('[:,"]', parent) else os.path.abspath(parent)
    )  # those would split a --bind
    folder = Path(parent, f"envcheck-{os.urandom(6).hex()}")
    remove = [
        "/bin/sh",
        "-c",
        'command -p chmod -R u+rwX -- "$0"; command -p rm -rf -- "$0"',
        str(folder),
    ]
    with swept(remove):
        _furnish(folder)
        yield folder


@contextlib.contextmanager
def tied(command: Command) -> Iterator[Command]:
    """Its process group is killed at the exit, or when this process dies. For a command that holds no collector."""
    watched, held = os.pipe()
    script = f'(read -r _ </dev/fd/{watched}; kill -s KILL 0) >/dev/null 2>&1 & exec "$@"'
    try:
        yield Command(
            ["/bin/sh", "-c", script, "sh", *command.argv],
            command.env,
            (watched, *command.descriptors),
        )
    finally:
        os.close(watched)
        os.close(held)


def _furnish(folder: Path) -> None:
    try:
        folder.mkdir(0o700)
        for path in (*HOST_FOLDERS, HOME):
            (folder / path.lstrip("/")).mkdir(parents=True)
        (folder / "hosts").write_text(hosts_file())
    except OSError as error:
        raise TargetError(
            f"{folder.parent} takes no temporary folder: {error.strerror}. Set TMPDIR."
        ) from None


def _exporting(scratch: Path, env: Mapping[str, str]) -> str:
    """Values stay off the command line, which anyone can read. The shell refuses to set Apptainer's own names."""
    folder = tempfile.mkdtemp(dir=scratch)
    names = [
        n
        for n in env
        if re.fullmatch(r"(?!APPTAINER_|SINGULARITY_|[EG]?U?ID$)[A-Za-z_]\w*", n, re.ASCII)
    ]
    Path(folder, "00-envcheck.sh").write_bytes(
        os.fsencode("".join(f"export {n}={shlex.quote(env[n])}\n" for n in names))
    )
    return folder
