"""Entrypoints, run by the real shells of this machine.

`@` in a script stands for the test's folder.
"""

import pytest

from envcheck.core.facts.target import EntrypointFailure
from envcheck.core.plan import DOCKER_PATH
from tests.support.entrypoints import ACTIVATE
from tests.support.entrypoints import lab as lab
from tests.support.needs import need_tool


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
