"""`[files]` and `--require`."""

import pytest

from envcheck.errors import UsageError
from envcheck.run.options import Options
from tests.support.apptainer import HOST, judge, sandbox
from tests.support.apptainer import no_apptainer as no_apptainer
from tests.support.files import Files
from tests.support.needs import need_root


@pytest.mark.parametrize(
    ("pattern", "exists"),
    [
        ("/app/model.bin", True),
        ("/app/model.bin/", True),
        ("/app/*.bin", True),
        ("/app/**/model.bin", True),
        ("/**/.env", True),
        ("/app/**", True),
        ("/app/a[1].txt", True),
        ("/current/model.bin", True),
        ("/app/dangling", False),
        ("/app/*.env", False),
        ("/app/model.bin/*", False),
        ("/**/absent", False),
    ],
)
def test_a_pattern_matches_what_is_there(tmp_path, pattern, exists):
    files = Files(tmp_path / "root", "/opt")
    for path in ("/etc/os-release", "/app/model.bin", "/app/a[1].txt", "/app/src/deep/.env"):
        files.write(path)
    files.link("/app/dangling", "absent")
    files.link("/app/loop", "/app")
    files.link("/current", "app")

    for is_required in (True, False):
        matrix = f'files = {{ "{pattern}" = {str(is_required).lower()} }}'
        verdict = judge(files.folder, tmp_path, matrix)
        verdict.has("pass" if exists == is_required else "fail", "file", pattern)


def test_a_directory_that_is_closed_to_the_job_is_still_searched(root):
    need_root()
    root.write("/srv/private/id_rsa")
    root.at("/srv/private").chmod(0o700)
    matrix = """
        hosts.a.user = 7
        [files]
        "/srv/private/id_*" = false
        "/srv/private/*.pem" = false
        "/srv/*/id_rsa" = true
    """

    verdict = root.judge(matrix)

    verdict.has("fail", "file", "/srv/private/id_*", "/srv/private/id_rsa")
    verdict.has("pass", "file", "/srv/private/*.pem")
    verdict.has("fail", "file", "/srv/*/id_rsa", "cannot reach")


@pytest.mark.parametrize(
    ("requirement", "holds"),
    [
        ("My_Trainer=1.2", True),
        ("my-trainer==v1.2.0rc1", True),
        ("my-trainer=v1.2.0-rc.1", True),
        ("my-trainer=1.2rc1", True),
        ("my-trainer >= 1.1, <2", True),
        ("my-trainer=1.2.0rc2", False),
        ("my-trainer=1.3", False),
    ],
)
def test_a_version_from_the_command_line(root, requirement, holds):
    root.package("my-trainer", "1.2.0rc1")

    verdict = root.judge(versions=[requirement])

    verdict.has("pass" if holds else "fail", "package-version", "my-trainer")


@pytest.mark.parametrize(
    ("version", "holds"),
    [("2.8.0.dev7", True), ("2.8.0.dev7+cu126", True), ("2.8.0.dev7+cpu", False)],
)
def test_a_full_version_matches_any_build_unless_it_names_one(root, version, holds):
    root.package("my-trainer", "2.8.0.dev7+cu126")

    verdict = root.judge(versions=[f"my-trainer={version}"])

    verdict.has("pass" if holds else "fail", "package-version", "my-trainer")


def test_the_fix_names_a_version_that_pip_knows(root):
    verdict = root.judge(versions=["my-trainer=v1.2.0-rc.1"])

    verdict.has("fail", "package-version", "my-trainer", "Install my-trainer 1.2.0rc1 for")


def test_it_adds_to_the_matrix_and_replaces_nothing(root):
    verdict = root.judge('require.python = "3.12"', versions=["python=3.11"])

    verdict.has("fail", "component-version", "python", "3.12")


@pytest.mark.parametrize(
    ("requirement", "said"),
    [
        ("vllm=", "not set"),
        ("vllm==v", "not set"),
        ("vllm", "a name and"),
        ("a=main", "main"),
        ("nccl=2.21.5-1", 'write "2.21.5"'),
    ],
)
def test_a_missing_or_invalid_version_is_bad_usage(requirement, said):
    with pytest.raises(UsageError, match=said):
        Options(versions=[requirement]).load_matrix()


def test_a_read_only_host_hides_no_file_in_tmp(root, tier):
    matrix = '[files]\n"/**/*.key" = false\n[hosts.locked]\nread_only = true\n'
    root.judge(matrix, tier).is_clean()

    root.write("/tmp/deploy.key")
    root.judge(matrix, tier).only("fail", "file", "/**/*.key", "/tmp/deploy.key")


@pytest.mark.parametrize(
    ("path", "barrier"), [("/srv/private/model.bin", "/srv/private"), ("/tmp/model.bin", "/tmp")]
)
def test_a_required_file_must_be_within_reach_of_whoever_calls_apptainer(root, path, barrier):
    root.write("/srv/private/model.bin")
    root.write(path)
    root.link("/opt/model.bin", path)
    root.at("/srv/private").chmod(0o700)
    root.env["PYTHONNOUSERSITE"] = "1"
    matrix = '[files]\n"/opt/model.bin" = true\n'

    root.judge(matrix).is_clean()
    root.judge(matrix, hosts=HOST).only("fail", "apptainer-access", "/opt/model.bin", barrier)
    sandbox(root).judge(matrix).only("fail", "apptainer-access", "/opt/model.bin", barrier)


def test_apptainer_needs_one_match_within_reach_and_none_of_a_forbidden_file(root):
    for path in ("/srv/private/model.bin", "/srv/public/model.bin", "/srv/private/id_rsa"):
        root.write(path)
    root.at("/srv/private").chmod(0o700)
    matrix = """
        [files]
        "/srv/*/model.bin" = true
        "/srv/private" = true
        "/tmp" = true
        "/**/id_rsa" = false
    """

    sandbox(root).judge(matrix).only("fail", "file", "/**/id_rsa")
