"""What is said of packages that the job does not reach, and of plugins that it cannot find."""

import pytest

from envcheck.core.facts.reach import CondaDependency, PluginPath, Reach
from envcheck.core.facts.target import Facts
from envcheck.core.reach.conda_dependencies import is_version_accepted
from tests.support.rules import assert_complains, assert_quiet, findings_of, matrix_of


def judge(rule, **reach):
    return findings_of([rule], Facts(reach=Reach(**reach)), matrix_of(""))


def test_what_is_left_out_is_named():
    skipped = assert_complains("not-reached", judge("not-reached", left_out=("apex", "warp")))
    assert "apex and warp" in skipped.message
    assert_quiet("not-reached", judge("not-reached"))


def test_a_plugin_directory_that_is_not_there():
    absent = PluginPath("SIM_PLUGIN_DIR", "/opt/plugins", reader="/usr/lib/libsim.so")
    warning = assert_complains("plugin-path", judge("plugin-path", plugin_paths=(absent,)))
    assert "SIM_PLUGIN_DIR is /opt/plugins" in warning.message
    assert_quiet("plugin-path", judge("plugin-path"))


def test_a_conda_dependency_that_is_not_met():
    unmet = CondaDependency("/opt/conda", "sim 1.0", "numpy >=2 py*", installed="1.26.4")
    findings = judge("conda-dependency", unmet_in_conda=(unmet,))
    assert "'numpy >=2'" in assert_complains("conda-dependency", findings).fix
    assert_quiet("conda-dependency", judge("conda-dependency"))


@pytest.mark.parametrize(
    ("constraint", "accepted", "refused"),
    [
        (" >=1.25,<3", "2.4.6", "1.23.5"),
        (" >=11.4.1.4,<12.0a0", "11.4.1.4", "12.0.0.61"),
        (" >=1.88.0,<1.89.0a0", "1.88", "1.90.0"),
        (" >=2.17,<3.0.a0|>=9", "2.36", "2.12"),
        (" 3.12.* *_cp312", "3.12", "3.11"),
        (" 1.2 h0_0", "1.2.0", "1.20"),
        ("==2.0", "2", "2.1"),
        (" <2|>=3", "3.1", "2.5"),
    ],
)
def test_the_versions_that_a_conda_spec_accepts(constraint, accepted, refused):
    assert is_version_accepted(constraint, accepted)
    assert not is_version_accepted(constraint, refused)


@pytest.mark.parametrize(("constraint", "version"), [(" >=9e,<10a", "9"), (" >=2026", "2025b")])
def test_what_numbers_do_not_decide_is_accepted(constraint, version):
    assert is_version_accepted(constraint, version)
