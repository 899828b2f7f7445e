"""Apptainer from conda-forge, on SIF files and sandboxes that it builds."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from envcheck.core.filesystem import DirectoryFileSystem
from envcheck.core.job.exports import read_env_scripts, read_exports
from envcheck.core.plan import Plan
from envcheck.errors import TargetError, UsageError
from envcheck.targets.apptainer.sif import read_sif
from envcheck.targets.container import gpus
from envcheck.targets.schemes import open_target
from tests.support import stacks
from tests.support.apptainer import ALONE, ENV, HOST, judge, said, sif
from tests.support.doubles import management
from tests.support.files import Files
from tests.support.health import bundle
from tests.support.images import cached, run
from tests.support.needs import need_tool
from tests.support.project import PROJECT
from tests.support.roots import SITES, Root
from tests.support.sandbox import LOOKS_ITSELF_UP, WRITES_AT_HOME

pytestmark = pytest.mark.integration
FAST = "--mksquashfs-args=-noI -noD -noF"
DOCKER_ENV = {"PYTHONNOUSERSITE": "1", "LD_LIBRARY_PATH": "/opt/lib", "ODD": "a  b } 'e' >=1,x;y *"}


@pytest.fixture(scope="module", autouse=True)
def _apptainer():
    folder = cached(
        "conda-apptainer-1.4.5", Path.mkdir
    )  # its programs hold their own path, so it cannot be moved
    if not (folder / "bin/apptainer").exists():
        shutil.rmtree(folder)
        run(
            need_tool("micromamba"),
            "create",
            "-y",
            "-q",
            "-c",
            "conda-forge",
            "-p",
            folder,
            "apptainer=1.4.5",
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
        patch.setenv("APPTAINER_DISABLE_CACHE", "1")
        yield


@pytest.fixture(scope="module")
def built(_apptainer, images, tmp_path_factory):
    """One root with two faults, as a Docker image and as Apptainer converts it."""
    folder = tmp_path_factory.mktemp("built")
    layer = Files(folder / "layer", SITES["bookworm"])
    stacks.torch(layer)
    layer.library("/opt/lib/libown.so.1", ["own"])
    stacks.needing(layer, {"libown.so.1": ["own"]})
    stacks.needing(layer, {"libown.so.1": ["newer"]}, "broken")
    layer.at("/opt/lib").chmod(0o750)
    layer.write("/start", '#!/bin/sh\nexport NCCL_DEBUG=INFO\nexec "$@"\n')
    image = images.derive("bookworm", layer.folder, env=DOCKER_ENV, entrypoint=["/start"])
    run("docker", "save", "--output", folder / "image.tar", image)
    run("apptainer", "build", "--sandbox", folder / "sandbox", f"docker-archive:{folder}/image.tar")
    run("apptainer", "build", FAST, folder / "image.sif", folder / "sandbox")
    return folder, image, layer


@pytest.fixture
def box(built, tmp_path):
    """A healthy copy of the sandbox."""
    run("cp", "-al", built[0] / "sandbox", tmp_path / "box")
    files = Files(tmp_path / "box", SITES["bookworm"])
    files.at("/opt/lib").chmod(0o755)
    shutil.rmtree(files.at("broken"))
    return files


@pytest.fixture
def temp(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("APPTAINER_TMPDIR", str(tmp_path / "temp"))
    return tmp_path / "temp"


def packed(box, name="box.sif"):
    run("apptainer", "build", FAST, box.folder.with_name("new.sif"), box.folder)
    return box.folder.with_name("new.sif").rename(box.folder.with_name(name))


def test_one_root_gives_the_same_static_findings(built, tmp_path):
    folder, image, layer = built
    root, matrix = Root(tmp_path), 'imports = ["trainer", "broken"]\n'
    run("cp", "-a", "--remove-destination", f"{layer.folder}/.", root.folder)
    root.env = DOCKER_ENV
    expected = root.judge(matrix, hosts=HOST)
    assert sorted(found.rule for found in expected.complaints) == [
        "apptainer-access",
        "symbol-missing",
    ]
    for target in (image, folder / "sandbox", folder / "image.sif"):
        assert said(judge(target, tmp_path, matrix, tier="static", hosts=HOST)) == said(expected), (
            target
        )


def test_the_header_is_read_as_apptainer_reads_it(built, box, tmp_path):
    path = built[0] / "image.sif"
    assert read_sif(path).id.removeprefix("sif:") in run("apptainer", "sif", "header", path)
    assert f"|{read_sif(path).offset}-" in run("apptainer", "sif", "list", path).splitlines()[-1]
    ours = sif(box.at("/opt"), tmp_path / "ours.sif", system=5, machine=b"04")
    assert "FS (Encrypted squashfs/*System/arm64)" in run("apptainer", "sif", "list", ours)


def test_plain_exports_are_what_apptainer_makes_of_them(box):
    box.write(
        f"{ENV}/90-environment.sh",
        "A=/opt\nexport X=$A/a:${A}/b:'$A':$UNSET Y=~/y\n"
        "export Z=/a${Z:+:$Z} && export Z=/b${Z:+:$Z}\n"
        'export PATH="$A/bin:$PATH"\nLD_LIBRARY_PATH=/first:$LD_LIBRARY_PATH\n'
        "unset PYTHONNOUSERSITE\n",
    )
    predicted = read_exports(read_env_scripts(DirectoryFileSystem(str(box.folder))))
    names = ("A", "X", "Y", "Z", "ODD", "PATH", "LD_LIBRARY_PATH", "PYTHONNOUSERSITE", "HOME")
    facts = open_target(str(box.folder)).gather(Plan("exec", variables=names))
    assert (facts.apptainer.environment.applied, predicted.code) == (True, ())
    assert facts.env == {name: value for name, value in predicted.env.items() if name in names}


def test_the_scripts_run_at_tier_exec_alone(box, tmp_path, temp):
    (tmp_path / "out").mkdir()
    box.write(f"{ENV}/00-first.sh", "echo noise; echo ran >> /mnt/marks\n")
    box.write(f"{ENV}/90-environment.sh", "export NCCL_ALGO=$(echo Ring)\n")
    path, how = (
        packed(box, "-a b:c,'$(x)'.sif"),
        {"engine_options": [f"--bind={tmp_path}/out:/mnt"]},
    )
    steps = []
    open_target(str(path)).gather(Plan("static"), steps.append)
    assert {"unpacking" in step for step in steps} == {False}
    judge(path, tmp_path, tier="static", **how).only(
        "unknown", "apptainer-environment", "%environment", "00-first.sh"
    )
    assert not (tmp_path / "out/marks").exists()
    verdict = judge(path, tmp_path, 'imports = ["trainer"]\n[env]\nNCCL_ALGO = "Ring"', **how)
    verdict.is_clean()
    assert (verdict.facts.tier, verdict.entry("trainer").probe.result) == ("exec", "ok")
    assert (tmp_path / "out/marks").read_text() == "ran\n"
    assert list(temp.iterdir()) == []


def test_nothing_of_the_callers_and_no_entrypoint_gets_in(box, tmp_path, monkeypatch):
    for name in ("NCCL_DEBUG", "APPTAINERENV_NCCL_ALGO", "SINGULARITYENV_NCCL_PROTO"):
        monkeypatch.setenv(name, "leaked")
    monkeypatch.setenv("APPTAINER_BIND", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    target = open_target("box")
    script = f"env | grep NCCL; ls -A $HOME {Path.home()}/.cache {tmp_path} 2>/dev/null; echo $OWN"
    assert target.run(["sh", "-c", script], env={"OWN": "$(x) y"}).stdout == "/tmp/home:\n$(x) y\n"
    assert (
        target.run(
            ["python3", "-c", "import socket as s; print(s.gethostbyname('localhost'))"]
        ).returncode
        == 0
    )


@pytest.mark.parametrize(
    ("script", "words"), [("exit 7", "status 7"), ("if true; then", "skips a whole script")]
)
def test_broken_scripts(box, tmp_path, script, words):
    box.write(f"{ENV}/90-environment.sh", script)
    judge(box.folder, tmp_path).only("fail", "apptainer-environment", "%environment", words)


def test_without_python(box, tmp_path):
    for path in box.at("/usr/bin").glob("python*"):
        path.unlink()
    path = packed(box)
    verdict = judge(path, tmp_path, 'commands = ["ls"]')
    verdict.has("skip", "tier", "exec", "no Python")
    assert verdict.entry("ls").libraries
    assert open_target(str(path)).run(["echo", "a b"]).stdout == "a b\n"


def test_where_it_cannot_start_a_container(built, tmp_path):
    verdict = judge(
        built[0] / "image.sif", tmp_path, engine_options=[f"--bind={tmp_path}/absent:/mnt"]
    )
    assert verdict.has("unknown", "tier", "exec", "cannot start a container", "absent").blocks()
    assert verdict.entry("torch").libraries
    with pytest.raises(UsageError, match="--nonsense"):
        judge(built[0] / "image.sif", tmp_path, engine_options=["--nonsense"])


def test_damage_that_only_reading_shows(box, tmp_path):
    box.library("/opt/lib/libown.so.1", ["own"], text="marker-" * 40_000)
    path = sif(
        box.folder,
        tmp_path / "a.sif",
        "-comp",
        "gzip",
        "-Xcompression-level",
        "1",
        "-sort",
        _first(tmp_path),
    )
    with path.open("r+b") as file:
        file.seek(read_sif(path).offset + 200)
        file.write(bytes(64))
    with pytest.raises(TargetError, match="root file system is damaged"):
        open_target(str(path)).gather(Plan("static", imports=("trainer",)))


def _first(folder):
    (folder / "order").write_text("opt/lib/libown.so.1 100\n")
    return folder / "order"


@pytest.mark.parametrize(
    ("marks", "option"),
    [(("dev/nvidiactl", "proc/driver/nvidia/version"), "--nv"), (("dev/kfd",), "--rocm")],
)
def test_the_gpu_option_goes_with_tier_gpu(box, tmp_path, monkeypatch, marks, option):
    machine = Files(tmp_path / "machine", "/")
    for mark in marks:
        machine.write(mark)
    monkeypatch.setattr(gpus, "ROOT", machine.folder)
    machine.write(
        "bin/apptainer",
        f'#!/bin/sh\necho "$*" >> {tmp_path}/calls\nexec {shutil.which("apptainer")} "$@"\n',
    )
    monkeypatch.setenv("PATH", f"{machine.at('bin')}:{os.environ['PATH']}")
    assert judge(box.folder, tmp_path, tier="exec").facts.tier == "exec"
    assert f" {option} " not in (tmp_path / "calls").read_text()
    assert judge(box.folder, tmp_path).facts.tier == "gpu"
    assert f" {option} " in (tmp_path / "calls").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("place", ["import", "environment"])
def test_nothing_is_left_after_a_signal(box, tmp_path, temp, number, place):
    if place == "import":
        box.write("torch/__init__.py", "import os; os.system('sleep 600')")
    else:
        box.write(f"{ENV}/90-environment.sh", ALONE + "sleep 600")
    path, mounts = packed(box), Path("/proc/self/mounts").read_text()
    with psutil.Popen(
        [sys.executable, "-m", "envcheck", "validate", path], stdout=subprocess.DEVNULL
    ) as process:
        _wait(lambda: any(child.name() == "sleep" for child in process.children(recursive=True)))
        children = process.children(recursive=True)
        process.send_signal(number)
    try:
        _wait(
            lambda: (
                not any(c.is_running() and c.status() != "zombie" for c in children)
                and not any(temp.iterdir())
            )
        )
        assert process.returncode in (-number, 128 + number)
    finally:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    assert [
        row
        for row in Path("/proc/self/mounts").read_text().splitlines()
        if "apptainer" in row and row not in mounts
    ] == []


def test_the_examples_test_section(images, tmp_path):
    """The definition as it is, over a test image, with a driver's double where --nv puts it."""
    definition = (PROJECT / "examples/apptainer.def").read_text()
    (tmp_path / "train.def").write_text(definition.replace("train:1.4", images.derive("bookworm")))
    bundle(tmp_path, "gpus = 1").rename(tmp_path / "envcheck.pyz")
    subprocess.run(
        ["apptainer", "build", "--notest", FAST, "train.sif", "train.def"], cwd=tmp_path, check=True
    )
    driver = management.nvml(tmp_path / "driver")
    test = [
        "apptainer",
        "test",
        "--no-privs",
        "--cleanenv",
        f"--bind={driver}:/.singularity.d/libs/{driver.name}",
    ]
    ends = [
        subprocess.run(
            [*test, f"--env=DOUBLE_GPUS={count}", tmp_path / "train.sif"],
            capture_output=True,
            text=True,
        )
        for count in (1, 0)
    ]
    assert [(end.returncode, end.stdout.partition(":")[0]) for end in ends] == [
        (0, "healthy"),
        (1, "unhealthy"),
    ], ends


def _wait(condition):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with contextlib.suppress(psutil.NoSuchProcess):
            if condition():
                return
        time.sleep(0.2)
    pytest.fail("it did not come to pass")


def test_an_import_may_do_what_it_could_under_a_plain_exec(box, tmp_path):
    # Apptainer shares this machine's /dev/shm.
    writes = WRITES_AT_HOME + "os.rmdir('/dev/shm/new/below'); os.rmdir('/dev/shm/new')\n"
    box.package(
        "habits",
        source=LOOKS_ITSELF_UP + writes + "open('in-the-working-directory', 'w').close()",
    )
    judge(box.folder, tmp_path, 'imports = ["habits"]', tier="exec", rehearses=False).has(
        "pass", "python-import", "habits", "works"
    )


def test_a_python_that_dies_at_start_fails(box, tmp_path):
    box.write("/usr/lib/python3.11/encodings/__init__.py", "raise SystemError('damaged')")
    judge(box.folder, tmp_path, tier="exec").has(
        "fail", "python-interpreter", "python", "does not start"
    )


@pytest.mark.parametrize("tier", ["static", "exec"])
def test_files_are_found_in_directories_that_a_container_hides(box, tmp_path, tier):
    for path in ("/var/tmp/deploy.key", f"{ENV}/95-site.sh", "/srv/private/id_rsa"):
        box.write(path)
    box.link("/opt/model.bin", "/var/tmp/deploy.key")
    box.at("/srv/private").chmod(0o700)
    os.chown(box.at("/srv/private"), 7, 7)
    matrix = """
        [files]
        "/**/*.key" = false
        "/srv/private/id_*" = false
        "/**/*.absent" = false
        "/**/*envcheck*" = false
        "/tmp/*" = false
        "/**/95-site.sh" = true
        "/opt/model.bin" = true
    """

    for target in (box.folder, packed(box)):
        verdict = judge(target, tmp_path, matrix, tier=tier, rehearses=False)

        verdict.has("fail", "file", "/**/*.key", "/var/tmp/deploy.key")
        verdict.has("fail", "file", "/srv/private/id_*", "/srv/private/id_rsa")
        for pattern in ("/**/*.absent", "/**/*envcheck*", "/tmp/*", "/**/95-site.sh"):
            verdict.has("pass", "file", pattern)
        verdict.has("fail", "file" if tier == "exec" else "apptainer-access", "/opt/model.bin")


def test_files_of_an_image_with_an_overlay_are_found_or_doubted(box, tmp_path):
    box.write("/tmp/deploy.key")
    box.link("/scratch", "/tmp")
    image = packed(box)
    run("apptainer", "overlay", "create", "--size", "64", image)
    matrix = f'[files]\n"/scratch/*.key" = false\n"/tmp/*.pem" = false\n"{ENV}/*.pem" = false\n'

    verdict = judge(image, tmp_path, matrix, tier="exec", rehearses=False)

    verdict.has("fail", "file", "/scratch/*.key", "deploy.key")
    verdict.has("pass", "file", "/tmp/*.pem")
    verdict.has("unknown", "file", f"{ENV}/*.pem", "overlay")
