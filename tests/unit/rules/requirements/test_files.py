"""`[files]`, on facts that say what each pattern matches."""

import pytest

from envcheck.core.facts.files import FileSearch
from envcheck.core.facts.target import Facts
from envcheck.errors import UsageError
from tests.support.rules import assert_complains, assert_quiet, findings_of, matrix_of

THERE = {"/a": FileSearch(matches=("/a",))}
ABSENT = {"/a": FileSearch()}


def judge(files, wanted):
    return findings_of(["file"], Facts(files=files), matrix_of(f'files."/a" = {wanted}'))


def test_a_file_is_required_or_forbidden():
    assert_complains("file", judge(ABSENT, "true"))
    assert_complains("file", judge(THERE, "false"))
    assert_quiet("file", judge(THERE, "true"))
    assert_quiet("file", judge(ABSENT, "false"))


@pytest.mark.parametrize("files", [{}, {"/a": FileSearch(unseen="/: Permission denied")}])
@pytest.mark.parametrize("wanted", ["true", "false"])
def test_a_file_that_was_not_looked_for_is_no_pass(files, wanted):
    assert assert_complains("file", judge(files, wanted)).blocks()


@pytest.mark.parametrize(
    "pattern", ["/**/*.{pem,key}", "/a{1..3}", "/app/**.pem", "/a/[^b]*", "/home/$USER", "/a${B}"]
)
def test_a_pattern_that_only_a_shell_expands_is_refused(pattern):
    with pytest.raises(UsageError, match="files"):
        matrix_of(f'files."{pattern}" = false')


@pytest.mark.parametrize("pattern", ["/{{name}}/a", "/A$B.class", "/[$]a", "/a/**", "/[!a]*"])
def test_an_odd_name_is_accepted(pattern):
    assert matrix_of(f'files."{pattern}" = false').files == {pattern: False}
