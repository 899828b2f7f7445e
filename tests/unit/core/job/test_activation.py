"""Which entrypoints are run, and what is read from those that are not."""

import pytest

from envcheck.core.plan import DOCKER_PATH
from tests.support.entrypoints import ACTIVATE
from tests.support.entrypoints import lab as lab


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


def test_a_containers_entrypoint_is_not_run_again(lab):
    _, activation = lab.activate(
        lab.script(f'touch @/ran\n{ACTIVATE}exec "$@"'), ["sleep"], kind="container"
    )
    assert not activation.applied
    assert not (lab.root / "ran").exists()
