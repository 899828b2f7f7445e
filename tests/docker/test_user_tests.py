"""A user's failing test shows no secret of an image."""

from pathlib import Path

import pytest

from envcheck.cli.main import main
from tests.support.user_tests import here as here


@pytest.mark.integration
def test_a_failing_test_shows_no_secret_of_the_image_even_without_its_name(
    images, tmp_path, capsys
):
    image = images.derive("bookworm", tmp_path / "t", env={"DB_PASSWORD": "swordfish"})
    test = (
        "def test_a(envcheck_run):\n"
        "    assert envcheck_run(['printenv', 'DB_PASSWORD']).stdout == 'other'\n"
    )
    Path("t/test_a.py").write_text(test)

    assert main(["validate", image, "--tier=static", "--junit=j.xml", "--", "t"]) == 1

    output = capsys.readouterr().out + Path("j.xml").read_text()
    assert "<hidden>" in output
    assert "swordfish" not in output
