"""Keeps a CI runner from reading text in its log as a command.

GitHub's runner obeys a line that starts with `::` after any blanks, and `##[` anywhere in a line.
Azure Pipelines obeys `##vso[` anywhere, and TeamCity `##teamcity[`.
"""

import re

# .NET compares strings without their invisible characters, so those are skipped like blanks.
_COLON_COMMAND = r"(?:^|(?<=[\r\n]))([^!-~\r\n]*):(?=[^!-~\r\n]*:)"
_HASH_COMMAND = r"(?i)(?<=#)#(?=(?:vso|teamcity)?\[)"


def escape_ci_commands(text: str) -> str:
    """Return the text with one character of each command escaped.

    Inside a JSON or TOML string, the escaped text means the same as the original.
    """
    if ":" in text:
        text = re.sub(_COLON_COMMAND, r"\1\\u003a", text)
    if "##" in text:
        text = re.sub(_HASH_COMMAND, r"\\u0023", text)
    return text
