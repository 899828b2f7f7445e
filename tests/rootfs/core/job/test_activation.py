"""Entrypoints, run by the real shells of this machine. `@` in a script stands for the test's folder."""

import os
import re
import sys

import pytest

from envcheck.core.facts.target import EntrypointFailure
from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.job.activation import activate
from envcheck.core.plan import DOCKER_PATH, Launch, Plan
from tests.support.needs import need_tool

ACTIVATE = ". @/venv/bin/activate\n"


class Lab:
    """A folder with a venv, and an application that leaves a trace if it is run."""

    def __init__(self, root):
        self.root = root
        self.write("venv/bin/activate", "export PATH=@/venv/bin:$PATH\n")
        (root / "venv/bin/python").symlink_to(os.path.realpath(sys.executable))
        self.write("train.py", "#!@/venv/bin/python\nopen('@/ran', 'w').close()\n")

    def fill(self, text):
        return re.sub(r"@(?=/)", str(self.root), text)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.fill(text))
        path.chmod(0o755)
        return str(path)

    def script(self, text):
        return [self.write("entry.sh", f"#!/bin/bash\n{text}\n")]

    def activate(self, entrypoint, cmd=(), tier="exec", kind="image", **plan):
        entrypoint, cmd = (tuple(map(self.fill, words)) for words in (entrypoint, cmd))
        launch = Launch(kind, {"PATH": DOCKER_PATH, "HOME": str(self.root)}, "/", entrypoint, cmd)
        return activate(DirectoryFileSystem(), launch, Plan(tier, **plan))


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.mark.parametrize(
    "ending",
    [
        'exec "$@"',
        "exec $@",
        '"${@}"',
        'exec "${@:-bash}"',
        'eval "$@"',
        'exec bash -c "$*"',
        'exec env A=b nice -n 1 "$@"',
        'echo "running $@"; set -x; exec 2>&1; exec "$@" # as given',
        'main() {\n  exec "$@"\n}\nmain "$@"',
        'if [ $# -eq 0 ]; then exec python @/train.py; else exec "$@"; fi',
        'if [[ $# -gt 0 ]]; then\n  exec "$@"\nfi\nexec python @/train.py',
        '[ -z "$1" ] && set -- python @/train.py\nexec "$@"',
        'if [ "${1#-}" != "$1" ]; then set -- python @/train.py "$@"; fi; exec "$@"',
        'case "$1" in\n train|fit) exec python @/train.py ;;\n *) exec "$@" ;;\nesac',
        'cat <<EOF\nexec python @/train.py, it\'s said\nEOF\nexec "$@"',
        'sleep 1000 &\nexec "$@"',
    ],
)
def test_a_wrapper_is_applied(lab, ending):
    launch, activation = lab.activate(lab.script(ACTIVATE + ending))
    assert activation.applied, activation.reason
    assert launch.env["PATH"].startswith(lab.fill("@/venv/bin:"))
    assert "PATH" in activation.changed
    assert not (lab.root / "ran").exists()


@pytest.mark.parametrize(
    "ending",
    [
        "exec python @/train.py",
        'exec python @/train.py "$@"',
        'exec @/train.py "$@"',
        'python @/train.py; exec "$@"',
        '@/train.py &\nexec "$@"',
        'set -- python @/train.py "$@"; exec "$@"',
        'run() { "$@"; }\nrun python @/train.py',
        'args=("$@")\npython @/train.py "${args[@]}"',
        '# exec "$@"\necho \'exec "$@"\'\npython @/train.py',
        'if [ "$MODE" = debug ]; then exec "$@"; else exec python @/train.py; fi',
        'if [ "$1" = bash ]; then exec "$@"; else exec python @/train.py "$@"; fi',
        'case "$1" in sh) exec "$@" ;; *) python @/train.py ;; esac',
        'APP="python @/train.py"\nif [ -n "$DEBUG" ]; then APP=; fi\nexec $APP "$@"',
        'exec "$0" "$@"',
        "( " * 5000,
    ],
    ids=lambda text: text[:60],
)
def test_an_application_is_named_and_never_run(lab, ending):
    launch, activation = lab.activate(lab.script("touch @/ran\n" + ACTIVATE + ending))
    assert not (lab.root / "ran").exists()
    assert launch.env["PATH"] == DOCKER_PATH
    if not ending.startswith("( "):
        assert (activation.applied, activation.python) == (False, lab.fill("@/venv/bin/python"))
        assert "never run" in activation.reason


@pytest.mark.parametrize(
    "entrypoint",
    [
        ["env", f"PATH=@/venv/bin:{DOCKER_PATH}"],
        ["bash", "-c", ACTIVATE + 'exec "$@"', "--"],
        ["/bin/sh", "-c", ACTIVATE + 'exec "$@"'],
        ["bash", "-o", "pipefail", "-c", ACTIVATE + 'exec "$0" "$@"'],
        ["bash", "-lc"],
        ["tini", "-s", "-g", "--", "env", "A=b", "sh", "@/outer.sh"],
    ],
    ids=" ".join,
)
def test_command_lines_that_wrap(lab, entrypoint):
    need_tool(entrypoint[0])
    lab.write(".bash_profile", ACTIVATE)
    lab.script(ACTIVATE + 'exec "$@"')
    lab.write("outer.sh", 'exec "$(dirname "$0")/entry.sh" "$@"')
    launch, activation = lab.activate(entrypoint)
    assert activation.applied, activation.reason
    assert launch.env["PATH"].startswith(lab.fill("@/venv/bin:"))
    assert lab.activate(entrypoint, tier="static")[1].applied is False


@pytest.mark.parametrize(
    "entrypoint",
    [
        [],
        ["env"],
        ["@/entry.sh"],
        ["@/train.py"],
        ["@/venv/bin/python", "@/train.py"],
        ["bash"],
        ["/no/such"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("tier", ["static", "exec"])
def test_what_changes_nothing_gives_none(lab, entrypoint, tier):
    lab.script('echo hello\nexec "$@"')
    launch, activation = lab.activate(entrypoint, tier=tier, env={"A": "b"})
    assert activation is None
    assert launch.env == {"PATH": DOCKER_PATH, "HOME": str(lab.root), "A": "b"}
    assert not (lab.root / "ran").exists()


def test_micromamba_run(lab):
    lab.write("envs/gpu/conda-meta/history", "")
    lab.write("envs/gpu/bin/python", "")
    lab.write("envs/gpu/etc/conda/activate.d/ucx.sh", "export UCX_MEM_EVENTS=no\n")
    entrypoint = [need_tool("micromamba"), "run", "-r", str(lab.root), "-n", "gpu"]
    launch, activation = lab.activate(entrypoint)
    assert (activation.applied, launch.env["UCX_MEM_EVENTS"]) == (True, "no")
    _, activation = lab.activate([*entrypoint, "python", "@/train.py"])
    assert (activation.applied, activation.python) == (False, lab.fill("@/envs/gpu/bin/python"))


@pytest.mark.parametrize(
    "lines",
    [
        "source @/c/etc/profile.d/conda.sh\nconda activate gpu",
        "ROOT=@/c\nsource $ROOT/bin/activate gpu",
        'eval "$(@/c/bin/conda shell.bash hook)"\nconda activate @/c/envs/gpu',
        'export PATH="@/c/envs/gpu/bin:${PATH}"',
    ],
)
def test_the_static_tier_names_the_interpreter_and_runs_nothing(lab, lines):
    python = lab.write("c/envs/gpu/bin/python", "")
    _, activation = lab.activate(lab.script(f'touch @/ran\n{lines}\nexec "$@"'), tier="static")
    assert (activation.applied, activation.python) == (False, python)
    assert activation.evidence[-1].endswith(lab.fill(lines).splitlines()[-1].replace('"', ""))
    assert not (lab.root / "ran").exists()


def test_the_plan_goes_in_first_and_the_entrypoint_has_the_last_word(lab):
    entrypoint = lab.script('export LD_LIBRARY_PATH=/first:$LD_LIBRARY_PATH\ncd @/venv\nexec "$@"')
    launch, activation = lab.activate(
        entrypoint, env={"LD_LIBRARY_PATH": "/mine", "B": "two\nlines"}
    )
    assert (launch.env["LD_LIBRARY_PATH"], launch.env["B"]) == ("/first:/mine", "two\nlines")
    assert (launch.workdir, activation.changed) == (lab.fill("@/venv"), ("LD_LIBRARY_PATH",))


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [("sleep 1000", "within 1 s"), ("echo no licence >&2; false || exit 4", "no licence")],
)
def test_a_wrapper_that_hangs_or_fails_is_named(lab, trouble, reason):
    launch, activation = lab.activate(lab.script(f'{ACTIVATE}{trouble}\nexec "$@"'), timeout=1)
    assert (activation.applied, launch.env["PATH"]) == (False, DOCKER_PATH)
    assert reason in activation.reason


@pytest.mark.parametrize(
    ("script", "failure", "reason"),
    [
        ('#!/bin/sh\nkill -SEGV $$\nexec "$@"', EntrypointFailure.CRASHED, "SIGSEGV"),
        (
            "#!/bin/sh\nset -e\nsh -c 'kill -ABRT $$'\nexec \"$@\"",
            EntrypointFailure.CRASHED,
            "SIGABRT",
        ),
        ('#!/bin/sh\n"$@"\nkill -SEGV $$', EntrypointFailure.CRASHED, "SIGSEGV"),
        ('#!/no/such/bash\nexec "$@"', EntrypointFailure.CRASHED, "could not be started"),
        ('#!/bin/sh\n: "${API:?set it}"\nexec "$@"', EntrypointFailure.STOPPED, "set it"),
    ],
)
def test_a_wrapper_that_fails_is_named_although_it_sets_nothing(lab, script, failure, reason):
    _, activation = lab.activate([lab.write("entry.sh", script)])
    assert (activation.applied, activation.failure) == (False, failure)
    assert reason in activation.reason


@pytest.mark.parametrize("entrypoint", [[], ["env", "A=b"], ["bash", "-c"]], ids=" ".join)
def test_a_cmd_that_activates_is_named(lab, entrypoint):
    cmd = ["bash", "-c", ACTIVATE + "python @/train.py"]
    _, activation = lab.activate(entrypoint, cmd[2:] if "-c" in entrypoint else cmd)
    assert (activation.applied, activation.python) == (False, lab.fill("@/venv/bin/python"))
    assert not (lab.root / "ran").exists()


def test_nvidias_entrypoint_counts_for_what_its_parts_do(lab):
    text = '#!/bin/bash\nfor part in @/entrypoint.d/*.sh; do source "${part}"; done\nexec "$@"\n'
    entrypoint = [lab.write("nvidia_entrypoint.sh", text)]
    lab.write("entrypoint.d/10-banner.sh", "echo == CUDA ==\n")
    assert lab.activate(entrypoint, tier="static")[1] is None
    part = lab.write("entrypoint.d/90-mine.sh", "export LD_LIBRARY_PATH=/mine\n")
    assert lab.activate(entrypoint, tier="static")[1].evidence == (
        f"{part}: export LD_LIBRARY_PATH=/mine",
    )
    assert lab.activate(entrypoint)[0].env["LD_LIBRARY_PATH"] == "/mine"


def test_no_secret_reaches_the_record(lab):
    script = lab.script(
        'set -x\nexport HF="hush one" PYTHONPATH=/app\necho bad $MY_TOKEN >&2\nexit 1\n"$@"'
    )
    _, failed = lab.activate(["env", "W=hush two", *script], env={"MY_TOKEN": "hush-three"})
    _, named = lab.activate(
        ["sh", "-c", "PYTHONPATH=/app K='hush 4' app --api-key hush5 s3://me:hush6@b"]
    )
    assert "hush" not in repr([failed, named])
    assert all("PYTHONPATH=/app" in activation.evidence[0] for activation in (failed, named))


def test_a_containers_entrypoint_is_not_run_again(lab):
    _, activation = lab.activate(
        lab.script(f'touch @/ran\n{ACTIVATE}exec "$@"'), ["sleep"], kind="container"
    )
    assert not activation.applied
    assert not (lab.root / "ran").exists()
