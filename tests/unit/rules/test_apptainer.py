"""The variables that an Apptainer image's %environment sets."""

import pytest

from envcheck.core.job.exports import read_exports
from envcheck.core.plan import DOCKER_PATH
from tests.support.apptainer import ENV


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("export X=1", "1"),
        ("X=1\nexport X", "1"),
        ("X=1", None),
        ("export X=1; unset X", None),
        ("A=/opt; export X=$A/a:${A}/b:'$A':$UNSET", "/opt/a:/opt/b:$A:"),
        ("export X=/a${X:+:$X} && export X=/b${X:+:$X}", "/b:/a"),
        (r'export X="${X:-"a \"b\" \$c \`d\` }"}"', 'a "b" $c `d` }'),
        ("export X=~/a", "/tmp/home/a"),
        ("export X=$PATH", DOCKER_PATH),
    ],
)
def test_plain_exports(script, value):
    found = read_exports({"90-environment.sh": script})
    assert (found.env.get("X"), found.code) == (value, ())


@pytest.mark.parametrize(
    "script",
    [
        "export X=$(cat /x)",
        "export X=`id`",
        "[ -d /x ] && export X=1",
        "export X=${PATH%%:*}",
        ". /opt/env.sh",
        "X=1 program",
        'export X="open\nexport Y=1',
        "export X=aa\n" + "X=$X$X\n" * 40,
        "(" * 5000,
    ],
    ids=lambda script: script[:24],
)
def test_shell_code(script):
    assert (
        read_exports({"90-environment.sh": script}).code[0].startswith(f"{ENV}/90-environment.sh: ")
    )


@pytest.mark.parametrize(
    ("script", "known"),
    [
        ("export X=$(cat /x)", "YZ"),
        ("X=`id`; export Y=$X/lib", "Z"),
        ("X=`id`; X=1; Y=$X", "XYZ"),
        ("[ -d /x ] && unset X", "YZ"),
        ("echo hello; mkdir -p /tmp/a; /opt/bin/start; X=1 true", "XYZ"),
        ("X=1; . /opt/env.sh; Y=1; Z=$Z:$Y", "Y"),
        ("export $(cat /x)", ""),
        ("X=1; [ -d /x ] || return; Y=1", "XZ"),
    ],
)
def test_which_variables_shell_code_leaves_known(script, known):
    assert "".join(filter(read_exports({"90-environment.sh": script}).is_known, "XYZ")) == known
