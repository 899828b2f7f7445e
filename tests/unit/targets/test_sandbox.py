"""Variables that cannot be passed into a sandbox."""

import pytest

from envcheck.errors import UsageError
from envcheck.targets.container.engine_variables import format_env_file


@pytest.mark.parametrize("name", ["A\nHOME", "#A", "A B", ""])
def test_a_name_that_an_env_file_would_misread_is_refused(name):
    with pytest.raises(UsageError, match="cannot be the name"):
        format_env_file({name: "1"})
