"""`envcheck diff`: what changed, in which order, and what is no change."""

import json
import shutil
from dataclasses import replace

import pytest

from envcheck.cli.main import main
from envcheck.core.facts.components import Component
from envcheck.core.facts.nvidia import Nvidia
from envcheck.core.facts.target import Activation, Gap
from envcheck.core.redaction.names import HIDDEN
from envcheck.diff import compare as diff
from envcheck.matrix import Matrix
from envcheck.model.report import InspectedTarget
from tests.support import mpi, rocm, stacks
from tests.support.device import fatbin
from tests.support.roots import Root


@pytest.fixture
def since(root, tmp_path, capsys):
    """Saves the root's facts.

    The function that it returns compares them with the root as it is by then.
    """

    def save(name):
        variables = [f"--env={name}={value}" for name, value in root.env.items()]
        assert main(["inspect", str(root.folder), *variables, "--json", str(tmp_path / name)]) == 0
        return str(tmp_path / name)

    def since():
        before = save("a.json")

        def compared(*more, status=0, backwards=False):
            sides = [before, save("b.json")][:: -1 if backwards else 1]
            capsys.readouterr()
            assert main(["diff", *sides, "--json", str(tmp_path / "diff.json"), *more]) == status
            return json.loads((tmp_path / "diff.json").read_text()), capsys.readouterr().out

        return compared

    return since


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("healthy"))
    stacks.torch(root)
    return root.judge().facts


def rows(data):
    return [(c["topic"], c["subject"], c["before"], c["after"]) for c in data["changes"]]


def named(data, kind):
    return [(found["rule"], found["subject"]) for found in data["findings"][kind]]


def between(before, after):
    return diff.compare(
        InspectedTarget("a", None, before), InspectedTarget("b", None, after), Matrix()
    ).to_json()


def upgrade(root, name, version):
    for info in root.at("").glob(f"{name}-*"):
        shutil.rmtree(info)
    root.package(name, version)


def test_the_swap_of_nccl_comes_first_on_one_screen(root, since):
    stacks.torch(root)
    names = ["numpy", *(f"a{n}" for n in range(40))]
    for name in names:
        upgrade(root, name, "2.0")
    compared = since()
    assert compared()[1].endswith("PASS  no change seen, no new finding\n")
    for name in names:
        upgrade(root, name, "1.0")
    root.write("/usr/lib/os-release", 'ID=debian\nVERSION_ID="13"\nPRETTY_NAME="Debian 13"\n')
    stacks.nccl(root, "/opt/conda/lib/libnccl.so.2", "2.14.3")
    root.env["LD_LIBRARY_PATH"] = "/opt/conda/lib"
    data, text = compared(status=1)
    assert rows(data)[:2] == [
        ("component", "nccl", "2.21.5", "2.14.3"),
        ("variable", "LD_LIBRARY_PATH", None, "/opt/conda/lib"),
    ]
    assert ("system", "OS", "Debian GNU/Linux 12 (bookworm)", "Debian 13") in rows(data)
    assert named(data, "new") == [("library-shadowed", "libnccl.so.2")]
    lines = text.splitlines()
    assert (lines[3].split(), len(lines) < 32) == (["nccl", "2.21.5", "->", "2.14.3"], True)
    assert "RUNPATH of libtorch_cuda.so" in lines[4]
    assert "/opt/conda/lib/libnccl.so.2  LD_LIBRARY_PATH, entry 1" in lines[5]
    assert ("and 37 more" in text, "a39" in text, "a39" in compared("-v", status=1)[1]) == (
        True,
        False,
        True,
    )
    assert named(compared(backwards=True)[0], "gone") == [("library-shadowed", "libnccl.so.2")]


def test_a_swap_that_breaks_nothing_is_still_first_and_fails_only_by_the_matrix(
    root, tmp_path, capsys
):
    (tmp_path / "b").mkdir()
    other = Root(tmp_path / "b")
    for each in (root, other):
        stacks.torch(each)
    other.package("aaa")
    stacks.nccl(other, stacks.NCCL_WHEEL, "2.27.3")
    (tmp_path / "m.toml").write_text('schema = 1\nrequire = { nccl = "2.21" }')
    command = ["diff", str(root.folder), str(other.folder)]
    assert main(command) == 0
    assert capsys.readouterr().out.splitlines()[3].split() == ["nccl", "2.21.5", "->", "2.27.3"]
    assert main([*command, "--matrix", str(tmp_path / "m.toml")]) == 1
    assert main([*command[:2], str(tmp_path / "absent")]) == 3


def test_a_variable_that_a_new_finding_names_comes_before_a_component(root, since):
    stacks.torch(root)
    root.env["LD_LIBRARY_PATH"] = "/opt/a:/opt/b:/opt/c"
    compared = since()
    root.package("numpy", "2.0")
    stacks.nccl(root, stacks.NCCL_WHEEL, "2.27.3")
    root.env["LD_LIBRARY_PATH"] = "/opt/b:/opt/a:"
    data, _ = compared()
    assert data["changes"][0]["details"] == [
        "gains    (empty) (entry 3)",
        "loses    /opt/c",
        "order    /opt/b now comes before /opt/a",
    ]
    compared("--strict", status=1)


def test_gpu_coverage_and_the_driver_floor(root, since):
    stacks.torch(root)
    compared = since()
    stacks.torch(root, "13.0", device=fatbin("sm_80", "sm_90", "sm_100"))
    data, text = compared("--host", "gpu=A100,driver=535.104.05", status=1)
    assert {
        ("component", "cuda", "12.4.127", "13.0.127"),
        ("component", "torch, built for", "CUDA 12.4", "CUDA 13.0"),
        ("driver", "lowest driver", "525.60.13", "580"),
        ("gpu", "torch", "sm_70, sm_80, sm_90", "sm_80, sm_90, sm_100"),
    } <= set(rows(data))
    assert (named(data, "new"), "loses    sm_70" in text) == ([("driver-version", "cuda")], True)


def test_amd_coverage(root, since):
    rocm.runtime(root)
    rocm.rocblas(root, "gfx90a", "gfx942")
    rocm.torch(root, needs=["librocblas.so.4"])
    root.env["LD_LIBRARY_PATH"] = "/opt/rocm/lib"
    compared = since()
    for file in root.at(rocm.LIB).rglob("*gfx942*"):
        file.unlink()
    (change,) = compared()[0]["changes"]
    assert change["details"] == ["loses    gfx942", "in       librocblas's Tensile files"]


def test_another_copy_of_any_library_and_an_mpi_that_lost_cuda(root, since):
    stacks.torch(root, needs={"libzip.so.1": []})
    root.library("/usr/lib/libzip.so.1")
    mpi.openmpi(root, "/opt/ompi", "4.1.4", cuda=True, enabled=True)
    root.env.update(PATH="/opt/ompi/bin:/usr/bin", LD_LIBRARY_PATH="/opt/x")
    compared = since()
    root.library("/opt/x/libzip.so.1")
    stacks.nccl(root, "/opt/x/libnccl.so.2", "2.21.5")
    shutil.rmtree(root.at("/opt/ompi"))
    mpi.openmpi(root, "/opt/ompi", "4.1.4")
    root.at("/opt/ompi/bin/mpiexec").unlink()
    data, text = compared()
    assert [row[:2] for row in rows(data)] == [
        ("component", "nccl"),
        ("component", "Open MPI, GPU support"),
        ("library", "libzip.so.1"),
        ("entry-point", "mpiexec"),
    ]
    assert "2.21.5, from a different location" in text
    assert "LD_LIBRARY_PATH, entry 1 (was default directory), for import torch" in text


def test_a_deeper_tier_is_no_change(root):
    stacks.torch(root, source="import ctypes; ctypes.CDLL('/opt/x/libcublas.so.12')")
    root.library("/opt/x/libcublas.so.12.4.5")
    root.link("/opt/x/libcublas.so.12", "libcublas.so.12.4.5")
    root.library("/usr/lib/libcublas.so.12.1.0")
    root.link("/usr/lib/libcublas.so.12", "libcublas.so.12.1.0")
    root.package("cupy", source="raise RuntimeError('broken')")
    static, ran = root.judge().facts, root.judge(tier="exec").facts
    forwards, backwards = between(static, ran), between(ran, static)
    for data in (forwards, backwards):
        assert (rows(data), named(data, "new"), named(data, "gone")) == ([], [], [])
        assert data["not_compared"][0]["subject"] == "anything beyond tier static"
    assert (named(forwards, "unmatched"), forwards["verdict"]) == (
        [("python-import", "cupy")],
        "fail",
    )
    stacks.nccl(root, stacks.NCCL_WHEEL, "2.14.3")
    data = between(ran, root.judge().facts)
    assert (rows(data)[0][1], named(data, "new")) == ("nccl", [("symbol-missing", "libnccl.so.2")])


def with_nccl(facts, **changes):
    (copy,) = facts.components["nccl"].installations
    return replace(
        facts, components={**facts.components, "nccl": Component((replace(copy, **changes),))}
    )


@pytest.mark.parametrize(
    ("blinded", "named_as"),
    [
        (
            lambda f: replace(
                f, components={**f.components, "nccl": Component(unseen=("/opt: denied",))}
            ),
            "NCCL",
        ),
        (
            lambda f: replace(f, components={k: v for k, v in f.components.items() if k != "nccl"}),
            "NCCL",
        ),
        (lambda f: with_nccl(f, version="2"), "NCCL"),
        (lambda f: with_nccl(f, version=None), "NCCL"),
        (lambda f: replace(f, device=None), "GPU coverage"),
        (lambda f: replace(f, env={**f.env, "OWN": "1"}, variables=("OWN",)), "OWN"),
        (
            lambda f: replace(
                f,
                python=replace(f.python, distributions=f.python.distributions[1:]),
                gaps=(Gap("distributions", "/site", "denied"),),
            ),
            "nvidia-cuda-runtime-cu12",
        ),
    ],
)
def test_what_one_side_could_not_see_is_no_change(healthy, blinded, named_as):
    for data in (between(healthy, blinded(healthy)), between(blinded(healthy), healthy)):
        assert (rows(data), named(data, "new"), named(data, "gone")) == ([], [], [])
        assert named_as in [each["subject"] for each in data["not_compared"]]


def test_an_entrypoint_that_ran_on_one_side_only_is_no_change(healthy):
    ran = Activation(("/start",), True, changed=("PATH",))
    activated = replace(
        healthy, tier="exec", activation=ran, env={"PATH": "/opt/env/bin"}, python=None
    )
    assert rows(between(replace(healthy, activation=replace(ran, applied=False)), activated)) == []
    assert ("variable", "PATH") in [
        row[:2] for row in rows(between(replace(healthy, activation=ran), activated))
    ]


def test_two_nodes(healthy):
    old, new = (
        replace(healthy, nvidia=Nvidia(kernel_driver=v, models=("H100",)))
        for v in ("550.54.15", "470.82")
    )
    data = between(old, new)
    assert rows(data) == [("driver", "kernel driver", "550.54.15", "470.82")]
    assert named(data, "new") == [("driver-version", "cuda")]
    same = between(new, new)
    assert (named(same, "standing"), same["verdict"]) == ([("driver-version", "cuda")], "pass")


def test_text_stays_text_and_secrets_stay_out(root, since):
    root.env.update(NCCL_TOKEN="first-secret-1", NCCL_DEBUG="WARN")
    compared = since()
    root.env.update(
        NCCL_TOKEN="other-secret-2", NCCL_DEBUG="\x1b[2J\nPASS \udcff", UCX_X="http://me:pw@host/"
    )
    data, text = compared()
    assert text.replace("\n", "").isprintable()
    assert sum(line.startswith("PASS") for line in text.splitlines()) == 1
    assert [word for word in ("-secret-", "me:pw") if word in text + json.dumps(data)] == []
    assert (HIDDEN in text, data["not_compared"][0]["subject"]) == (True, "NCCL_TOKEN")


def test_the_report_never_replaces_a_side(since, tmp_path):
    since()
    saved = str(tmp_path / "a.json")
    assert (main(["diff", saved, saved, "--json", saved]), main(["diff", saved, saved])) == (2, 0)


def test_env_is_for_the_live_side(root, tmp_path, capsys):
    stacks.torch(root)
    stacks.nccl(root, "/opt/conda/lib/libnccl.so.2", "2.14.3")
    saved, shadow = str(tmp_path / "good.json"), "--env=LD_LIBRARY_PATH=/opt/conda/lib"
    assert main(["inspect", str(root.folder), "-q", "--json", saved]) == 0
    assert main(["diff", saved, str(root.folder), shadow]) == 1
    assert "nccl  2.21.5 -> 2.14.3" in capsys.readouterr().out
    assert main(["diff", saved, saved, shadow]) == 2


def test_edited_facts_give_no_traceback(root, tmp_path, capsys):
    stacks.torch(root)
    mpi.openmpi(root, "/usr/local", "4.1.4", cuda=True, enabled=True)
    data = root.judge().report.to_json()
    found = data["targets"][0]["facts"]["mpi"]
    for each in (*found["libraries"], *found["launchers"]):
        each["implementation"] = "other"
    saved = tmp_path / "edited.json"
    saved.write_text(json.dumps(data))
    for command in (["diff", str(root.folder)], ["init"]):
        assert main([*command, str(saved)]) == 3
        assert "may have been edited" in "".join(capsys.readouterr())
