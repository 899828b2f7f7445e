"""The command's manners, in a real pseudo-terminal."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pytest

from envcheck import __version__
from envcheck.cli.main import COMMANDS, main
from tests.support import fleet, stacks

FAILING = ("validate", str(fleet.STORED), "--matrix", str(fleet.STORED.with_suffix(".toml")))
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def environment(**settings):
    own = ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "TTY_COMPATIBLE")
    return {
        **{name: value for name, value in os.environ.items() if name not in own},
        "TERM": "xterm",
        **settings,
    }


def in_a_window(*words, columns=200, **settings):
    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    command, shown = [sys.executable, "-m", "envcheck", *words], b""
    with subprocess.Popen(
        command, stdin=device, stdout=device, stderr=device, env=environment(**settings)
    ):
        os.close(device)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while data := os.read(screen, 65536):
                shown += data
    os.close(screen)
    return shown.decode().replace("\r\n", "\n")


@pytest.fixture
def piped(capsys):
    def piped(*words):
        with contextlib.suppress(SystemExit):
            main(words)
        return capsys.readouterr().out

    return piped


def test_a_window_has_colour_and_the_words_of_a_pipe(piped):
    shown = in_a_window(*FAILING)
    assert "\x1b[1;31mFAIL" in shown
    assert (
        shown.count("\x1b[?25l") == shown.count("\x1b[?25h") == 1
    )  # the spinner gives the cursor back
    assert ESCAPES.sub("", shown).endswith(piped(*FAILING))


@pytest.mark.parametrize("settings", [{"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_without_colour_there_is_no_escape_at_all(piped, settings):
    shown = in_a_window(*FAILING, **settings)
    assert "\x1b" not in shown
    assert shown.split() == piped(*FAILING).split()


def test_a_log_with_forced_colour_gets_no_spinner():
    command = [sys.executable, "-m", "envcheck", *FAILING]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(FORCE_COLOR="1"))
    assert ("\x1b[1;31mFAIL" in done.stdout, done.stderr) == (True, "")


@pytest.mark.parametrize(
    "words", [(*FAILING, "-v"), ("inspect", str(fleet.STORED), "-v"), ("explain", "node-differs")]
)
def test_a_narrow_window_loses_nothing_and_breaks_no_path(piped, words):
    shown, whole = in_a_window(*words, columns=40, NO_COLOR="1"), piped(*words)
    assert shown.split() == whole.split()
    long = [line.split() for line in shown.splitlines() if len(line) > 40]
    assert [
        line for line in long if len(line) > 1 and line[0] != "fix" and line[0] != str(fleet.STORED)
    ] == []


def test_quiet_shows_what_fails_and_verbose_what_passed(piped):
    quiet, usual, verbose = (piped(*FAILING, *flags) for flags in (["-q"], [], ["--verbose"]))
    shown = [
        [word in text for word in ("FAIL reference", "Stack", "Passed")]
        for text in (quiet, usual, verbose)
    ]
    assert shown == [[True, False, False], [True, True, False], [True, True, True]]
    assert re.fullmatch(
        r"PASS  .*\n", in_a_window("validate", str(fleet.STORED), "-q", NO_COLOR="1")
    )
    assert piped("inspect", str(fleet.STORED), "--quiet") == ""


def test_the_version(piped):
    assert piped("--version") == f"envcheck {__version__}\n"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples(piped, command):
    assert re.search(
        rf"examples:\n  .*\b{command or 'validate'}\b", piped(*command.split(), "--help")
    )


def test_a_long_list_of_libraries_is_cut_unless_verbose(root, capsys):
    stacks.torch(root, needs={f"libabsl_{number}.so.1": [] for number in range(10)})
    for options, ending in (
        ([], "libabsl_7.so.1 and 2 more"),
        (["-v"], "libabsl_8.so.1, libabsl_9.so.1"),
    ):
        assert main(["validate", str(root.folder), *options]) == 1
        assert f"{ending}\n" in capsys.readouterr().out
