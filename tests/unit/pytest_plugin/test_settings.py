"""Targets, matrices and hosts in pytest's configuration file."""

import pytest

from envcheck.pytest_plugin import settings


def test_a_path_starts_at_the_file_from_any_directory(pytester, monkeypatch):
    pytester.makeini(
        """
        [pytest]
        envcheck =
            rootfs
            both.tar:train
            oci-archive:both.tar
            train:1.4
            node
        envcheck_matrix =
            rocm
            absent.toml
        """
    )
    for name in ("rootfs", "train", "node", "rocm"):
        pytester.mkdir(name)
    pytester.makefile(".tar", both="")
    monkeypatch.chdir(pytester.mkdir("below"))

    config = pytester.parseconfig()

    paths = [str(pytester.path / name) for name in ("rootfs", "both.tar:train", "both.tar")]
    assert settings.read_targets(config) == [*paths, "train:1.4", "node"]
    assert settings.read_matrices(config) == ["rocm", str(pytester.path / "absent.toml")]


def test_a_table_in_place_of_a_string_is_bad_usage(pytester):
    pytester.makepyprojecttoml('[tool.pytest.ini_options]\nenvcheck_host = [{ gpu = "A100" }]')

    with pytest.raises(pytest.UsageError, match="envcheck_host: expected strings"):
        settings.read_hosts(pytester.parseconfig())
