"""The line that --debug prints for each program that is started."""

from envcheck.core.redaction import Redactor
from envcheck.report.debug_log import configure_logging
from envcheck.targets.transport.command_log import log_command


def test_a_command_is_logged_without_its_secrets(capsys):
    redactor = Redactor()
    redactor.add_secrets(["it's a known one"])

    with configure_logging(redactor, debug=True):
        log_command(["skopeo", "copy", "--password", "two words", "it's a known one", "x" * 500])

    line = capsys.readouterr().err
    assert "starting skopeo copy --password" in line
    assert [word for word in ("two", "words", "known", "xxx") if word in line] == []
