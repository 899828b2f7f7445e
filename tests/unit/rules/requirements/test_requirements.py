from dataclasses import replace

import pytest

from envcheck.core.facts.components import Component, Installation
from envcheck.core.facts.loading import Copy, EntryPoint, Library
from envcheck.core.facts.python import Distribution, Python
from envcheck.core.facts.target import Activation, Facts, Gap
from envcheck.core.redaction.names import HIDDEN
from envcheck.matrix import Matrix, load
from envcheck.model.components import effective_installations
from envcheck.model.conditions import apply_conditions
from tests.support.rules import findings_of

NAMES = ("component-version", "package-version", "environment-variable", "version-matrix")
OLD = Installation("/opt/conda/lib/libnccl.so.2", "2.14.3", soname="libnccl.so.2")
NEW = Installation("/site/nvidia/libnccl.so.2", "2.21.5", soname="libnccl.so.2")
CHOSEN = Library("libnccl.so.2", Copy(OLD.path, "ld_library_path", "/opt/conda/lib", entry=1))
ENTRY_POINTS = (
    EntryPoint("torch", "import", "core", libraries=(CHOSEN,)),
    EntryPoint("jax", "import", "declared"),
    EntryPoint("ext.so", "extension", "discovered"),
)
DENIED = ("/opt: permission denied",)


def loaded(copy, by="import torch"):
    return replace(copy, loaded_by=(by,))


def default(copy):
    return replace(copy, default=True)


def nccl(*copies, unseen=()):
    return Facts(entry_points=ENTRY_POINTS, components={"nccl": Component(copies, unseen=unseen)})


def stack(**versions):
    found = {
        name: Component((Installation(f"/lib/{name}", v),) if v else ())
        for name, v in versions.items()
    }
    return Facts(components=found)


def python(*distributions, gaps=()):
    return Facts(
        python=Python("/usr/bin/python3", "3.11.2", distributions=distributions), gaps=gaps
    )


def numpy(version, active=True):
    return Distribution("numpy", version, f"/site/numpy-{version}.dist-info", active=active)


@pytest.fixture
def matrix(tmp_path):
    def matrix(text):
        (tmp_path / "m.toml").write_text(f"schema = 1\n{text}")
        return load(str(tmp_path / "m.toml"))

    return matrix


@pytest.fixture
def check(matrix):
    """The findings of a matrix, after checking what must be true of all findings."""

    def check(facts, text):
        applied, _ = apply_conditions(facts, matrix(text))
        findings = findings_of(NAMES, facts, applied)
        assert len({(found.rule, found.subject) for found in findings}) == len(findings)
        assert all(
            found.declared and bool(found.fix) == (found.outcome != "pass") for found in findings
        )
        return findings

    return check


@pytest.mark.parametrize(
    ("facts", "wanted", "outcome"),
    [
        (nccl(loaded(OLD), default(NEW)), '">=2.21"', "fail"),
        (nccl(default(OLD), loaded(NEW)), '">=2.21"', "pass"),
        (nccl(loaded(OLD, "import jax"), loaded(NEW)), '">=2.21"', "fail"),
        (nccl(loaded(OLD, "ext.so"), loaded(NEW)), '">=2.21"', "pass"),
        (nccl(loaded(OLD, "ext.so"), default(NEW)), '">=2.21"', "fail"),
        (nccl(default(OLD), NEW), '">=2.21"', "fail"),
        (nccl(default(OLD), default(NEW)), '">=2.21"', "pass"),
        (nccl(OLD, NEW), '">=2.21"', "pass"),
        (nccl(), '"*"', "fail"),
        (nccl(), "false", "pass"),
        (nccl(OLD), "false", "fail"),
        (nccl(replace(OLD, version="2")), '">=2.21"', "unknown"),
        (nccl(replace(OLD, version=None)), '">=2.21"', "unknown"),
        (nccl(replace(OLD, version=None)), '"*"', "pass"),
        (nccl(unseen=DENIED), "false", "unknown"),
        (nccl(unseen=DENIED), '"*"', "unknown"),
        (nccl(NEW, unseen=DENIED), '">=2.21"', "unknown"),
        (nccl(NEW, unseen=DENIED), '"*"', "pass"),
        (nccl(loaded(NEW), unseen=DENIED), '">=2.21"', "pass"),
        (nccl(loaded(OLD), unseen=DENIED), '">=2.21"', "fail"),
        (Facts(), "false", "unknown"),
    ],
)
def test_component_version(check, facts, wanted, outcome):
    (found,) = check(facts, f"require.nccl = {wanted}")
    assert (found.rule, found.subject, found.outcome) == ("component-version", "nccl", outcome)


def test_a_hidden_copy_and_the_setting_that_hides_it_are_named(check):
    (found,) = check(nccl(loaded(OLD), NEW), 'require.nccl = ">=2.21"')
    assert found.message == "The matrix requires NCCL >=2.21; import torch loads NCCL 2.14.3."
    assert all(
        word in found.evidence[0] for word in ("loads", OLD.path, "2.14.3", "LD_LIBRARY_PATH")
    )
    assert found.evidence[1].split() == ["unused", NEW.path, "2.21.5"]
    assert all(word in found.fix for word in (OLD.path, NEW.path, "LD_LIBRARY_PATH"))


def test_judged_names_its_basis():
    assert effective_installations(nccl(default(OLD), loaded(NEW)), "nccl") == (
        (loaded(NEW),),
        "loaded",
    )
    assert effective_installations(nccl(default(OLD), NEW), "nccl") == ((default(OLD),), "default")
    assert effective_installations(nccl(OLD, NEW), "nccl") == ((OLD, NEW), "installed")
    assert effective_installations(nccl(), "nccl") == ((), "absent")


@pytest.mark.parametrize(
    ("facts", "wanted", "outcome"),
    [
        (python(numpy("2.1")), '"2.1.0"', "pass"),
        (python(numpy("1.26.4")), '">=2"', "fail"),
        (python(numpy("1.26.4"), numpy("2.1", active=False)), '">=2"', "fail"),
        (python(numpy("dev")), '">=2"', "unknown"),
        (python(), '"*"', "fail"),
        (python(), "false", "pass"),
        (python(numpy("2.1")), "false", "fail"),
        (python(gaps=(Gap("distributions", "/site", "permission denied"),)), "false", "unknown"),
        (Facts(), '"*"', "fail"),
        (Facts(), "false", "pass"),
        (Facts(gaps=(Gap("python", "/opt/venv", "permission denied"),)), '"*"', "unknown"),
    ],
)
def test_package_version(check, facts, wanted, outcome):
    (found,) = check(facts, f"packages.NumPy = {wanted}")
    assert (found.rule, found.subject, found.outcome) == ("package-version", "numpy", outcome)


@pytest.mark.parametrize(
    ("value", "wanted", "outcome"),
    [
        ("0", '"0"', "pass"),
        ("1", '"0"', "fail"),
        (None, '"0"', "fail"),
        ("", '"*"', "pass"),
        (None, '"*"', "fail"),
        (None, "false", "pass"),
        ("", "false", "fail"),
        (HIDDEN, '"*"', "pass"),
        (HIDDEN, "false", "fail"),
        (HIDDEN, '"0"', "unknown"),
        (f"https://{HIDDEN}@mirror.example", '"https://me:pw@mirror.example"', "unknown"),
        (f"/a:/{HIDDEN}", '{contains = "/a"}', "pass"),
    ],
)
def test_environment_variable(check, value, wanted, outcome):
    (found,) = check(
        Facts(env={} if value is None else {"X": value}, variables=("X",)), f"env.X = {wanted}"
    )
    assert (found.rule, found.subject, found.outcome) == ("environment-variable", "X", outcome)


@pytest.mark.parametrize(
    ("env", "wanted", "outcome"),
    [
        ({"X": "/a", "Y": "/a"}, '"$Y"', "pass"),
        ({"X": "/a/lib", "Y": "/a"}, '"${Y}/lib"', "pass"),
        ({"X": "$Y", "Y": "/a"}, '"$Y"', "fail"),
        ({"X": "$Y"}, '"$$Y"', "pass"),
        ({"X": ""}, '"$Y"', "fail"),
        ({}, '"$Y"', "fail"),
        ({"X": "/a", "Y": HIDDEN}, '"$Y"', "unknown"),
        ({"X": "/a"}, '"$NOT_RECORDED"', "unknown"),
        ({"X": "/b:/a/lib/", "Y": "/a"}, '{contains = ["$Y/lib", "/b"]}', "pass"),
        ({"X": "/b:/a/2/lib"}, '{contains = "/a/*/lib"}', "pass"),
        ({"X": "/a/lib64"}, '{contains = "/a/lib"}', "fail"),
        ({}, '{contains = "/a"}', "fail"),
        ({"X": HIDDEN}, '{contains = "/a"}', "unknown"),
    ],
)
def test_references_and_elements(check, env, wanted, outcome):
    (found,) = check(Facts(env=env, variables=("X", "Y")), f"env.X = {wanted}")
    assert found.outcome == outcome


def test_a_variable_that_was_not_recorded_is_not_unset(check):
    assert check(Facts(), "env.X = false")[0].outcome == "unknown"


def test_a_variable_that_an_unrun_entrypoint_sets_is_unknown(check):
    activation = Activation(("/start.sh",), applied=False, evidence=("export X=1",))
    findings = check(
        Facts(variables=("X", "Y"), activation=activation), "env = {X = false, Y = false}"
    )
    assert [found.outcome for found in findings] == ["unknown", "pass"]


@pytest.mark.parametrize("env", [{"HF_TOKEN": HIDDEN}, {}])
def test_an_expected_secret_is_not_printed(check, env):
    assert "hunter2" not in repr(
        check(Facts(env=env, variables=("HF_TOKEN",)), 'env.HF_TOKEN = "hunter2"')
    )


@pytest.mark.parametrize(
    ("cuda", "cudnn", "outcome", "words"),
    [
        ("12.8.1", "9.10.2", "pass", "row 2"),
        (
            "12.8.1",
            "9.7.0",
            "fail",
            "row 2 (cuda 12.8 and cudnn >=9.8), but the target has cuDNN 9.7.0.",
        ),
        ("12.4.1", None, "fail", "row 1 (cuda 12.4 and cudnn 9.1), but cuDNN is not installed."),
        ("12.8.1", "9", "unknown", "row 2"),
        ("11.8", "9", "fail", "CUDA 11.8"),
    ],
)
def test_version_matrix(check, cuda, cudnn, outcome, words):
    rows = 'allow = [{cuda = "12.4", cudnn = "9.1"}, {cuda = "12.8", cudnn = ">=9.8"}]'
    (found,) = check(stack(cuda=cuda, cudnn=cudnn), rows)
    assert (found.rule, found.subject, found.outcome) == ("version-matrix", "allow", outcome)
    assert words in found.message


WHEN = '\n[[when]]\nif = {cuda = ">=12.8"}\nreason = "new nodes need it"\n'


@pytest.mark.parametrize(
    ("cuda", "outcomes"), [("12.8", ["fail"]), ("12.4", []), (None, []), ("12", [])]
)
def test_a_when_applies_only_if_its_condition_holds(check, cuda, outcomes):
    findings = check(stack(cuda=cuda, nccl="2.21.5"), WHEN + 'require.nccl = ">=2.25"')
    assert [found.outcome for found in findings] == outcomes
    assert all("new nodes need it" in repr(found) for found in findings)


def test_one_false_part_settles_a_condition(matrix):
    text = 'when = [{if = {cuda = "12.8", nccl = "*"}, env.X = "1"}]'
    assert apply_conditions(stack(cuda="12", nccl=None), matrix(text)) == (Matrix(), [])


@pytest.mark.parametrize(
    ("top", "conditional", "outcome", "blamed"),
    [
        ('"2"', '">=2.20"', "pass", True),
        ('"2"', '">=2.25"', "fail", True),
        ('">=2.25"', '"2"', "fail", False),
        ('"2"', "false", "fail", True),
        ("false", '"2"', "fail", False),
    ],
)
def test_a_when_and_the_top_level_must_both_hold(check, top, conditional, outcome, blamed):
    text = f"require.nccl = {top}{WHEN}require.nccl = {conditional}"
    (found,) = check(stack(cuda="12.8", nccl="2.21.5"), text)
    assert (found.outcome, "new nodes need it" in found.message) == (outcome, blamed)


def test_every_table_of_rows_is_judged_under_its_own_name(check, matrix):
    text = (
        f'allow = [{{nccl = "2"}}]{WHEN}allow = [{{nccl = "3"}}]{WHEN}allow = [{{nccl = "2.21"}}]'
    )
    assert [
        (found.subject, found.outcome) for found in check(stack(cuda="12.8", nccl="2.21.5"), text)
    ] == [
        ("allow", "pass"),
        ("allow if cuda >=12.8", "fail"),
        ("allow if cuda >=12.8 (2)", "pass"),
    ]
    _, undecided = apply_conditions(stack(cuda="12", nccl="2"), matrix(text))
    assert [block.subject for block in undecided] == ["cuda >=12.8", "cuda >=12.8 (2)"]


def test_the_applied_matrix_holds_only_what_is_in_force(matrix):
    text = f'imports = ["a"]\nrequire.nccl = "<3"{WHEN}imports = ["a", "b"]\nrequire.nccl = ">=2"'
    applied, _ = apply_conditions(stack(cuda="12.8"), matrix(text))
    assert (applied.imports, applied.require["nccl"].text, applied.when) == (
        ("a", "b"),
        "<3,>=2",
        (),
    )
    assert (applied.note_for("a"), applied.note_for("b")) == (
        "",
        " This applies with cuda >=12.8: new nodes need it.",
    )
    assert apply_conditions(stack(cuda="12.4"), matrix(text))[0].imports == ("a",)
