"""How a stated command line is split."""

import pytest

from envcheck.errors import UsageError
from envcheck.matrix.job import split_command
from envcheck.run.options import Options
from tests.support.rules import matrix_of


@pytest.mark.parametrize(
    "text", ["python a.py 'b; $c'", ' python "a.py" b\\;\\ \\$c\n', '["python", "a.py", "b; $c"]']
)
def test_words(text):
    assert split_command(text) == ("python", "a.py", "b; $c")


@pytest.mark.parametrize("text", ["cd /a && b", "A=1 b", 'b "$C"', "b > log", "exec b", "a\nb"])
def test_shell_syntax_gets_a_shell(text):
    assert split_command(text) == ("sh", "-c", text)


@pytest.mark.parametrize("text", ["", "  ", "python 'a.py", "[]"])
def test_an_invalid_option_is_refused(text):
    with pytest.raises(UsageError, match="--command takes"):
        Options(command=text).load_matrix()


@pytest.mark.parametrize("value", ["[]", '[""]', "[1]", "3", '"a \'"'])
def test_an_invalid_key_is_refused(value):
    with pytest.raises(UsageError, match=r"job\.command"):
        matrix_of(f"job.command = {value}")
