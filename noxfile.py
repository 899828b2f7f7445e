"""`nox -s validate -- image:tag`, and the sessions for working on envcheck."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import nox

ROOT = Path(__file__).parent
# Many tests wait for a deadline, a download or the engine, so an extra worker is of use.
WORKERS = (os.cpu_count() or 1) + 1
# The programs of the tests that conda-forge has, each with its package
CONDA_TOOLS = {
    "bwrap": "bubblewrap",
    "mksquashfs": "squashfs-tools",
    "patchelf": "patchelf",
    "skopeo": "skopeo",
    "tcsh": "tcsh",
    "tini": "tini",
}

nox.options.sessions = ["lint", "tests"]


def install(session: nox.Session, extra: str = "") -> None:
    """A reused environment is brought up to date only when the dependencies have changed."""
    stamp = Path(session.virtualenv.location, "installed")
    wanted = hashlib.sha256(
        f"{ROOT}{extra}".encode() + (ROOT / "pyproject.toml").read_bytes()
    ).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        session.install("--editable", f".{extra}")
        stamp.write_text(wanted)


@nox.session(reuse_venv=True)
def validate(session: nox.Session) -> None:
    """Check a target, or else this machine, as a pytest session with any tests that you name."""
    judge(session, "validate")


@nox.session(reuse_venv=True)
def push(session: nox.Session) -> None:
    """Check an image, and push it only if it passes."""
    judge(session, "push")


def judge(session: nox.Session, verb: str) -> None:
    install(session)
    # Not session.run, which would put this session's Python first on the PATH that is being judged,
    # and turn every exit status into 1. Relative paths are the caller's.
    command = [os.path.join(session.bin, "envcheck"), verb, "--pytest"]
    if not any(word.partition("=")[0] == "--report-dir" for word in session.posargs):
        command += ["--report-dir", str(ROOT / "reports")]

    status = subprocess.run(
        [*command, *session.posargs], cwd=session.invoked_from, check=False
    ).returncode
    if status == 1:
        session.error("the target failed")
    if status:
        raise SystemExit(status if status > 0 else 128 - status)


@nox.session(reuse_venv=True)
def demo(session: nox.Session) -> None:
    """Show a failure, its fix and a verdict for each host. It needs no engine, compiler or root."""
    install(session)
    session.run("python", "-m", "examples.demo", str(ROOT / "reports"))


@nox.session(reuse_venv=True)
def tests(session: nox.Session) -> None:
    """The test suite. It ends by saying how many tests this machine could not run."""
    install(session, "[test]")
    provide_tools(session)

    # Hundreds of tests start the command, and without bytecode each would compile it again.
    session.run(
        *("pytest", "-n", str(WORKERS), "-p", "tests.support.not_run", *session.posargs),
        env={"PYTHONDONTWRITEBYTECODE": None},
    )


def provide_tools(session: nox.Session) -> None:
    """Get the programs that the tests use, as far as that changes nobody's machine.

    Root in a container installs Debian's packages. Anyone else gets conda-forge's, in the session's
    own directory, if micromamba is there.
    """
    is_in_container = any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
    if is_in_container and os.geteuid() == 0 and shutil.which("apt-get"):
        if subprocess.run([ROOT / ".ci/install"], check=False).returncode:
            session.warn("Debian's packages could not be installed, so fewer tests will run.")
        return

    missing = [package for tool, package in CONDA_TOOLS.items() if not shutil.which(tool)]
    if not missing or not shutil.which("micromamba"):
        return

    prefix = Path(session.virtualenv.location, "tools")
    create = ["micromamba", "create", "--yes", "--quiet", "--channel=conda-forge"]
    if not prefix.exists() and subprocess.run([*create, "-p", prefix, *missing]).returncode:
        session.warn("conda-forge's packages could not be installed, so fewer tests will run.")
    session.env["PATH"] = os.pathsep.join([os.environ["PATH"], str(prefix / "bin")])


@nox.session(reuse_venv=True)
def unit(session: nox.Session) -> None:
    """The tests that need no root, engine, compiler or download. They cover every rule."""
    install(session, "[test]")
    session.run(
        "pytest",
        "tests/unit",
        "-n",
        "auto",
        *session.posargs,
        env={"PYTHONDONTWRITEBYTECODE": None},
    )


@nox.session(reuse_venv=True)
def integration(session: nox.Session) -> None:
    """The tests that are slow, or download gigabytes of real frameworks."""
    install(session, "[test,browser]")
    session.run(
        *("pytest", "-m", "integration", "-rs", *session.posargs),
        env={"PYTHONDONTWRITEBYTECODE": None},
    )


@nox.session(reuse_venv=True)
def gpu(session: nox.Session) -> None:
    """The tests that need a real GPU. Without one they fail."""
    install(session, "[test]")
    session.run("pytest", "-m", "gpu", "-rs", *session.posargs)


@nox.session(reuse_venv=True)
def bench(session: nox.Session) -> None:
    """Speed and memory on a real torch root, against other tools. `-- --help` lists the rows."""
    install(session, "[test]")
    session.run("python", "-m", "benchmarks.speed", *session.posargs)


@nox.session(reuse_venv=True)
def corpus(session: nox.Session) -> None:
    """Real stacks, healthy and broken, checked by the real loader. `-- --help` lists them."""
    install(session, "[test,corpus]")
    session.run("python", "-m", "benchmarks.corpus", *session.posargs)


@nox.session(reuse_venv=True)
def fuzz(session: nox.Session) -> None:
    """Fuzz each of our parsers with atheris: `-- [SECONDS] [HARNESS...]`."""
    install(session, "[test,fuzz]")
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@nox.session(reuse_venv=True)
def generate(session: nox.Session) -> None:
    """Write docs/rules.md and schemas/ from the code."""
    install(session)
    session.run("python", "-m", "tests.support.generate")


@nox.session(reuse_venv=True)
def packages(session: nox.Session) -> None:
    """Write the tables of packages that fixes name, from the indexes. `-- --help` says how."""
    install(session, "[test]")
    session.install("conda-package-streaming", "pip>=25.1")
    session.run("python", "-m", "tools.package_table", *session.posargs)


@nox.session(reuse_venv=True)
def stand_in(session: nox.Session) -> None:
    """Rebuild the stand-in for NVIDIA's driver from its source, with a pinned ziglang."""
    install(session, "[test]")
    session.run("python", "-m", "tests.support.stand_in_build")


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """ruff on everything, and strict mypy and the import layering on the source."""
    install(session, "[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")
