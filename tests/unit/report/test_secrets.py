"""An error about the command line shows no secret."""

import contextlib

import pytest

from envcheck.cli.main import main


@pytest.mark.parametrize(
    "words",
    [
        ["--env", "A=1", "HF_TOKEN=hf_abc123"],
        ["--evn", "HF_TOKEN=hf_abc123", "-\x1b[2J"],
        ["--evn=HF_TOKEN=hf_abc123"],
        ["--env", "hf_abc123"],
        ["--engine-option", "env HF_TOKEN=hf_abc123"],
        ["--matrix=https://me:hf_abc123@mirror.invalid/m.toml"],
    ],
)
def test_a_mistyped_command_line_is_not_quoted_with_its_secret(words, tmp_path, capsys):
    with contextlib.suppress(SystemExit):
        assert main(["validate", str(tmp_path), *words]) == 2
    said = capsys.readouterr().err
    assert ("envcheck" in said, "hf_abc123" in said, "\x1b" in said) == (True, False, False)
