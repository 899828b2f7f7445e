"""What works in Docker and fails in Apptainer, and the healthy set-ups that look like it."""

import json
from dataclasses import replace

import pytest

from envcheck.core.facts.target import Facts
from envcheck.core.plan import Plan
from envcheck.core.records import decode, encode
from envcheck.rules.evaluation import evaluate
from envcheck.run.options import Options
from envcheck.targets.schemes import open_target
from tests.support import stacks
from tests.support.apptainer import ALONE, ENV, HOST, sandbox, without_apptainer
from tests.support.apptainer import no_apptainer as no_apptainer
from tests.support.roots import need_sandbox

LIBS = "/usr/lib/x86_64-linux-gnu"
TRAINER = 'imports = ["trainer"]\n'


def venv(files, place="/opt/venv", system_packages="false"):
    files.link(f"{place}/bin/python3", "/usr/bin/python3")
    files.write(f"{place}/bin/activate", f"export PATH={place}/bin:$PATH\n")
    files.write(
        f"{place}/pyvenv.cfg",
        f"home = /usr/bin\ninclude-system-site-packages = {system_packages}\n",
    )
    files.write(f"{place}/lib/python3.11/site-packages/trainer/__init__.py")


def later(facts, *hosts):
    """Stored, and judged against hosts that were not declared when they were gathered."""
    stored = decode(Facts, json.loads(json.dumps(encode(facts))))
    findings = evaluate(stored, Options(hosts=hosts).load_matrix())
    return [
        (f.outcome.value, f.rule, f.subject) for f in findings if f.rule.startswith("apptainer")
    ]


def test_a_sandbox_has_its_own_variables(root, monkeypatch):
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    root.library("/opt/lib/libown.so.1", ["own"])
    matrix = stacks.needing(root, {"libown.so.1": ["own"]})
    sandbox(root).judge(matrix).only("fail", "library-missing", "libown.so.1")
    root.write(
        f"{ENV}/10-docker2singularity.sh",
        'export PATH="/usr/bin"\nexport OWN="${OWN:-"/opt/lib"}"\n',
    )
    verdict = sandbox(root, ALONE + "export LD_LIBRARY_PATH=$OWN").judge(matrix)
    verdict.is_clean()
    assert verdict.facts.env == {
        "LD_LIBRARY_PATH": "/opt/lib:/.singularity.d/libs",
        "PATH": "/usr/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/bin",
        "PYTHONNOUSERSITE": "1",
    }


def test_shell_code_is_unknown_and_followed_as_far_as_it_can_be(root):
    venv(root)
    verdict = sandbox(
        root, "export HF_TOKEN=$(echo hf_abcdefgh)\n. /opt/venv/bin/activate\n"
    ).judge(TRAINER)
    verdict.only(
        "unknown",
        "apptainer-environment",
        "%environment",
        "90-environment.sh: . /opt/venv/bin/activate",
    )
    assert verdict.facts.python.path == "/opt/venv/bin/python3"
    assert "hf_abcdefgh" not in json.dumps(encode(verdict.facts))


def test_a_failure_that_rests_on_a_guess_is_unknown(root):
    stacks.torch(root, needs={"libown.so.1": ["own"]})
    root.library("/opt/lib/libown.so.1", ["own"])
    verdict = sandbox(root, ALONE + "export LD_LIBRARY_PATH=$(cat /etc/libs)").judge()
    verdict.has(
        "unknown", "library-missing", "libown.so.1", "may change LD_LIBRARY_PATH", "--tier exec"
    )
    assert verdict.report.exit_status == 1
    root.env["LD_LIBRARY_PATH"] = "/opt/lib"
    assert root.judge().report.exit_status == 0
    root.env["LD_LIBRARY_PATH"] = "/opt/other"
    root.judge().has("fail", "library-missing", "libown.so.1")
    root.env.clear()
    sandbox(root, ALONE + "export NCCL_ALGO=$(cat /etc/algo)").judge().has(
        "fail", "library-missing", "libown.so.1"
    )


def test_what_no_variable_can_mend_still_fails(root):
    stacks.torch(root, needs={"libown.so.1": ["own"]})
    verdict = sandbox(root, "module load own\n" + ALONE).judge('[require]\nnccl = ">=2.22"')
    verdict.has("fail", "library-missing", "libown.so.1")
    verdict.has("fail", "component-version", "nccl")
    root.write("/opt/other/lib/python3.11/site-packages/torch/__init__.py")
    root.judge().has("unknown", "library-missing", "libown.so.1", "may change PATH")
    root.judge(python="/usr/bin/python3").has("fail", "library-missing", "libown.so.1")


def test_a_guessed_variable_neither_meets_nor_fails_the_matrix(root):
    sandbox(
        root, ALONE + "[ -d /x ] && export NCCL_ALGO=Ring NCCL_PROTO=LL\nexport NCCL_DEBUG=INFO"
    )
    verdict = root.judge('[env]\nNCCL_ALGO = "Ring"\nNCCL_PROTO = false\nNCCL_DEBUG = "WARN"')
    assert verdict.has("unknown", "environment-variable", "NCCL_ALGO").blocks()
    assert verdict.has("unknown", "environment-variable", "NCCL_PROTO").blocks()
    verdict.has("fail", "environment-variable", "NCCL_DEBUG")
    assert (
        sandbox(root, ". /opt/env.sh")
        .judge(TRAINER)
        .has("unknown", "python-import", "trainer")
        .blocks()
    )


def test_an_environment_in_roots_home(root):
    venv(root, "/root/venv")
    root.at("/root").chmod(0o700)
    root.env["PATH"] = "/root/venv/bin:/usr/bin"
    verdict = root.judge(TRAINER, hosts=["runtime=docker"])
    verdict.is_clean()
    assert later(verdict.facts) == []
    assert later(verdict.facts, *HOST) == [("fail", "apptainer-access", "/root")]
    assert later(replace(verdict.facts, apptainer=None), *HOST) == [
        ("unknown", "apptainer-access", "files")
    ]
    root.judge(TRAINER, hosts=HOST).only(
        "fail", "apptainer-access", "/root", "0700", "import trainer", "/opt"
    )
    venv(root)
    root.env["PATH"] = "/opt/venv/bin:/usr/bin"
    root.judge(TRAINER, hosts=HOST).is_clean()


def test_modes_on_the_way_to_a_library(root):
    root.library("/opt/real/libown.so.1", ["own"])
    root.link("/opt/hop/libown.so.1", "../real/libown.so.1")
    root.link(f"{LIBS}/libown.so.1", "/opt/hop/libown.so.1")
    matrix = stacks.needing(sandbox(root), {"libown.so.1": ["own"]})
    for path, mode in (
        ("/opt/real/libown.so.1", 0o640),
        ("/opt/hop", 0o754),
        (root.inside("trainer"), 0o711),
    ):
        root.at(path).chmod(mode)
        root.judge(matrix).only(
            "fail", "apptainer-access", path, f"{mode:04o}", f"chmod -R a+rX {path}"
        )
        root.at(path).chmod(0o755)
    root.at("/opt/real").chmod(0o711)
    root.judge(matrix).is_clean()


def test_what_the_hosts_folders_hide(root):
    root.write("/tmp/src/trainer/__init__.py")
    root.env.update(PYTHONPATH="/tmp/src", PYTHONNOUSERSITE="1")
    root.judge(TRAINER, hosts=HOST).only("fail", "apptainer-access", "/tmp", "mounted over")
    root.write("/home/app/.local/lib/python3.11/site-packages/trainer/__init__.py")
    root.env = {"HOME": "/home/app"}
    root.judge(TRAINER, hosts=HOST).has(
        "fail", "apptainer-access", "/home/app/.local", "pip install --user"
    )


def test_the_callers_packages(root):
    root.judge(hosts=HOST).only(
        "warn", "apptainer-user-site", "PYTHONNOUSERSITE", "~/.local/lib/python3.11"
    )
    venv(root, system_packages="true")
    sandbox(root, "export PATH=/opt/venv/bin").judge().only(
        "warn", "apptainer-user-site", "PYTHONNOUSERSITE"
    )
    venv(root)
    root.judge().is_clean()


@pytest.mark.parametrize(
    ("path", "text", "source"),
    [
        (
            "/root/.bashrc",
            '[ -z "$PS1" ] && return\nsource /opt/venv/bin/activate\n',
            "/root/.bashrc",
        ),
        (
            "/.singularity.d/runscript",
            '#!/bin/sh\n. /opt/venv/bin/activate\nexec "$@"\n',
            "the runscript",
        ),
        (
            "/.singularity.d/runscript",
            "#!/bin/sh\nOCI_ENTRYPOINT='\"/start\"'\nOCI_CMD=''\n",
            "the ENTRYPOINT",
        ),
    ],
)
def test_an_activation_that_exec_skips(root, path, text, source):
    venv(sandbox(root))
    root.write("/start", '#!/bin/sh\nexport PATH=/opt/venv/bin:$PATH\nexec "$@"\n')
    root.write(path, text)
    root.judge(TRAINER).has(
        "fail", "apptainer-activation", "PATH", f"Only {source} activates", "lacks trainer"
    )
    sandbox(root, "export PATH=/opt/venv/bin:$PATH").judge(TRAINER).is_clean()


def test_a_bashrc_that_activates_what_the_job_does_not_use(root):
    venv(sandbox(root))
    root.write("/root/.bashrc", "source /opt/venv/bin/activate\n")
    root.judge().is_clean()


def test_nv_replaces_the_images_opengl(root):
    root.library(f"{LIBS}/libGLX.so.0", ["glXChooseVisual"])
    stacks.torch(sandbox(root))
    compute = root.judge().facts
    stacks.torch(root, needs={"libGLX.so.0": ["glXChooseVisual"]})
    graphics = root.judge().facts
    own = sandbox(root, ALONE + f"export LD_LIBRARY_PATH={LIBS}").judge().facts

    def on_glibc(version, facts, *hosts):
        facts = decode(
            Facts, json.loads(json.dumps(encode(facts)).replace('"2.36"', f'"{version}"'))
        )
        return [
            outcome
            for outcome, rule, _ in later(facts, *hosts)
            if rule == "apptainer-host-libraries"
        ]

    assert (on_glibc("2.31", graphics), on_glibc("2.36", graphics)) == (["warn"], ["skip"])
    assert on_glibc("2.31", compute) == on_glibc("2.31", own) == []
    assert on_glibc("2.31", graphics, "gpu=MI300X,runtime=apptainer") == []

    root.library(
        "/.singularity.d/libs/libGLX.so.0",
        ["glXChooseVisual"],
        needs={"libc.so.6": ["newer@GLIBC_2.38"]},
    )
    sandbox(root).judge().only(
        "fail", "symbol-version", "libc.so.6", "/.singularity.d/libs/libGLX.so.0", "GLIBC_2.38"
    )


def test_the_collector_starts_in_a_sandbox_folder_without_its_preload(root, monkeypatch):
    need_sandbox()
    without_apptainer(monkeypatch)
    source = "void _exit(int); __attribute__((constructor)) void quit(void) { _exit(7); }"
    root.library("/opt/libquit.so", source=source)
    sandbox(root, "export LD_PRELOAD=/opt/libquit.so")
    facts = open_target(str(root.folder)).gather(Plan(tier="exec"))
    assert (facts.tier, facts.entry_points[0].probe.error) == ("exec", "exit status 7")
