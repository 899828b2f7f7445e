"""What is said of packages that the job does not reach, and of plugins that it cannot find."""

from envcheck.core.facts.reach import PluginPath, Reach
from envcheck.core.facts.target import Facts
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
