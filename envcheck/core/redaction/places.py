"""Secrets that are known by their place: after a secret's name, in a header, or in a login command.

To add a tool, add a row to `LOGINS`. Every repetition that could be tried from many starting points
has a bound, because the text comes from a target and may be long.
"""

import re

from envcheck.core.redaction.names import is_secret_name, is_surely_secret_name
from envcheck.core.redaction.pattern import Pattern

# The variables that decide which interpreter, modules and libraries a job gets. A command shows
# their values.
SEARCH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME")
# It stands between the words of a command that is already split. It counts as white space, and
# shows where a word ends.
WORD_BREAK = "\x1f"

# The forms of a value
_QUOTED = r"""(?:\\"[^"\x1f\n]{0,4000}"|"(?:[^"\\\x1f]|\\.){0,4000}"|'[^'\x1f]{0,4000}')"""
_UNQUOTED = r"""(?:\\[^nr\n]|[^\s;"'\\]|["'](?=\w))"""
_WHOLE_WORD = r"(?<=\x1f)[^\x1f]+"
_VALUE = rf"(?P<secret>{_WHOLE_WORD}|[$b]?{_QUOTED}(?:{_QUOTED}|\\.|\w)*|{_UNQUOTED}+)"

_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
# What stands between two words of one command
_GAP = r"(?:[ \t\x1f]|\\\r?\n){1,100}"
# The same, or what stands between the items of a list such as ["--token", "..."]
_LIST_GAP = rf"""(?:{_GAP}|["'], ?)"""
# Any text that stays within one command
_ARGUMENTS = r"(?:[^;&|\n]|(?<=\\)\n|&(?![&\s])){0,500}?"

# Tests of the text that follows
_IS_RANDOM = (
    r"(?=[\w+/=.~-]{0,200}\d)"  # it has a digit
    r"(?=[\w+/=.~-]{0,200}[A-Za-z])"  # and a letter,
    r"(?![/-]|v?\d+\.\d|[\w+-]{1,80}\.so\b)"  # is no path, option, version or library,
    r"(?=\S{6})"  # and is long enough
)
_IS_LONG_WORD = r"(?=[\w-]{16,200}(?![^\s\"';]))"
_IS_SENTENCE = r"[A-Za-z][a-z]*[,:]? [A-Za-z(]"
# A library or an exception, which follows a program's or a module's name in an error
_IS_CAUSE = r"lib[\w+.-]{1,80}\.so\b|[A-Z][A-Za-z]{1,60}Error\b"
_IS_VERSION = (
    r"=?\d+\.[\d*][\d.*]{0,30}(?:(?:[-+~]|a|b|rc|post|dev)[\w.*+~=-]{0,30})?(?:[\s\"';,]|$)"
)

_ECHO = rf"\b(?:echo|printf){_GAP}"
_READS_A_SECRET = (
    r"(?:chpasswd|passwd|login|--password-stdin|--with-token|ngc config set|sudo -S)\b"
)
_SECRET_NAME_HINT = "token|secret|pass|pat(?![a-z])|cred|key|pw|psw|auth|bearer|cookie|jwt|webhook"


def _is_secret_setting(name: str) -> bool:
    return is_secret_name(name) and not _is_token_count(name.lower())


def _is_token_count(name: str) -> bool:
    """Return whether the name is like --max-tokens, and unlike API_TOKENS."""
    return "tokens" in name and not re.search("(?:api|auth|access|bearer|hf)[_-]?tokens$", name)


def _match_setting(expression: str) -> Pattern:
    """Return the pattern for a value whose name may be that of a secret."""
    return Pattern(_SECRET_NAME_HINT, expression, accepts_name=_is_secret_setting)


def _match_loose_setting(expression: str) -> Pattern:
    """Return the pattern for a form that sentences have too, so its name must leave no doubt."""
    return Pattern(_SECRET_NAME_HINT, expression, accepts_name=is_surely_secret_name)


def _match_option(program: str, options: str) -> Pattern:
    """Return the pattern for the value of an option that is secret only for this program."""
    start = rf"""\b(?:{program})(?=[\s"'])"""
    option = rf"""(?<=[\s"'])(?:{options})(?:{_LIST_GAP}|=)?(?![-\s])"""
    return Pattern(hint=program, expression=start + _ARGUMENTS + option + _VALUE)


def _match_argument(command: str, *, skipped: int) -> Pattern:
    """Return the pattern for the word after a command and `skipped` words that are not options."""
    command = command.replace(" ", _GAP)
    options = rf"(?:{_GAP}-\S{{1,200}}(?:{_GAP}https?://\S{{1,200}})?){{0,8}}"
    skipped_words = rf"(?:{options}{_GAP}[^\s;&|-]\S{{0,200}}){{{skipped}}}"

    expression = rf"\b(?:{command}){skipped_words}{options}{_GAP}(?![-&|<>]|https?:){_VALUE}"
    return Pattern(hint=command, expression=expression)


SETTINGS = (
    # NAME=value, also as a whole word or inside quotes, where the value may have blanks
    _match_setting(rf"{_NAME}=(?!=){_VALUE}"),
    _match_setting(rf"(?<=\x1f)(?:-[\w-]{{1,40}}=){{0,2}}{_NAME}=(?P<secret>[^\x1f]+)"),
    _match_setting(
        rf"""(?<!\S)(?P<quote>["']){_NAME}=(?P<secret>[^"'\n\x1f]{{1,4000}})(?P=quote)"""
    ),
    # "name": "value", and environ["NAME"] = "value"
    _match_setting(rf"""{_NAME}\\?["']\]?\s?[:=]\s?(?=\\?b?["']){_VALUE}"""),
    # --name value
    _match_setting(
        rf"""(?<![^\s"'=])(?=--?\w){_NAME}(?<!file)(?<!path)(?<!stdin){_LIST_GAP}"""
        rf"""(?!["']?-[-a-zA-Z]+\b){_VALUE}"""
    ),
    # aws configure set name value, and ENV NAME value
    _match_setting(
        rf"\b(?:set|setenv|config(?!\sset)|ENV){_GAP}(?:-[\w-]{{1,20}}{_GAP}){{0,3}}"
        rf"(?:\S{{1,200}}:)?{_NAME}{_GAP}"
        rf"(?!(?:in|to|and|or|with|as|for|on)\b){_VALUE}"
    ),
    # name: value, as in a header or in YAML, and name = value
    _match_loose_setting(
        rf"{_NAME}(?::[ \t]{{0,20}}|[ \t]{{1,20}}= ?)"
        rf"(?![:=/]|{_IS_SENTENCE}|{_IS_CAUSE}|v?\d+\.\d){_VALUE}"
    ),
    # password Tr0ub4dor, and save_token("value")
    _match_loose_setting(rf"(?<![$=]){_NAME}[ \x1f]{_IS_RANDOM}{_VALUE}"),
    _match_loose_setting(rf"""{_NAME}\((?=["']){_VALUE}"""),
    Pattern("api key", rf"(?i:\bapi key)(?: is|:| =)? {_IS_RANDOM}{_VALUE}"),
    # ("NAME", "value"), as in a list of items, and <name>value</name>
    _match_loose_setting(rf"""\(["']{_NAME}["'], (?=["'](?![A-Z_]+["']))(?P<secret>{_QUOTED})\)"""),
    _match_loose_setting(rf"<{_NAME}>(?P<secret>[^<\n\x1f]{{1,4000}})</"),
)

HEADERS = (
    Pattern(
        "authorization",
        rf"""(?i:authorization["']?\s?:\s?["']?(?:(?:bearer|basic|token|apikey|negotiate)\s)?)"""
        rf"(?!{_IS_SENTENCE}|(?i:bearer|basic|token|apikey|negotiate)\s){_VALUE}",
    ),
    Pattern("bearer", rf"\b[Bb]earer[ \x1f](?![a-z]{{1,14}}\b){_VALUE}"),
    Pattern("x-jfrog-art-api", rf"(?i:x-jfrog-art-api): ?{_VALUE}"),
    Pattern("cookie", r"\b[Cc]ookie: ?(?=\S{1,200}=)(?P<secret>[^\"'\n\x1f\\]+)"),
)

LOGINS = (
    _match_option("curl", r"-[A-Za-z]{0,9}?[uU]|--(?:proxy-)?user(?![\w-])|-b(?=\s)"),
    _match_option("login", r"-[ptk]"),
    _match_option("sshpass|twine|mongo(?:sh|dump|restore)?|useradd|usermod|7za?", r"-p"),
    _match_option(r"mysql\w{0,9}|mariadb", r"-p(?!\s)"),
    _match_option("redis-cli|https?", r"-a"),
    _match_option("(?:un)?zip|ipmitool|sqlcmd", r"-P"),
    _match_option("ssh-keygen", r"-[NP]"),
    _match_option("ttyd|gotty", r"-c"),
    _match_option("lftp|smbclient", r"-[uU]"),
    _match_option("openssl", r"-(?:k|pass(?:in|out)?)(?=\s)"),
    _match_argument(
        "(?:wandb|vault|swanlab|comet) login|ngrok (?:config add-)?authtoken", skipped=0
    ),
    _match_argument(r"config http-basic\.[\w-]{1,80}", skipped=1),
    _match_argument(r"htpasswd -\w{0,5}b\w{0,5}", skipped=2),
    _match_argument("mc (?:alias set|config host add)", skipped=3),
    # Any other tool's `login KEY`, and Python's login("KEY")
    Pattern(
        "login",
        rf"\blogin(?:{_GAP}--[\w-]{{1,40}}){{0,8}}{_GAP}{_IS_LONG_WORD}{_IS_RANDOM}{_VALUE}",
    ),
    Pattern("login", rf"""\blogin\((?=["']){_VALUE}"""),
    # A secret on standard input
    Pattern(
        "echo|printf",
        rf"{_ECHO}(?P<secret>[^;&|\n]{{1,1000}}?)\s?\|(?!\|){_ARGUMENTS}{_READS_A_SECRET}",
    ),
    Pattern("<<<", rf"{_READS_A_SECRET}{_ARGUMENTS}<<<\s?{_VALUE}"),
    # An entry of .netrc, and user:password@host with no scheme
    Pattern("password", rf"\blogin\s\S{{1,200}}(?:\s|\\n){{1,9}}password\s{_VALUE}"),
    Pattern(
        "@",
        r"(?<![^\s=\"'])[\w.-]{1,80}:(?P<secret>[^\s:@/]{1,200})"
        r"@(?!sha\d+:)[A-Za-z0-9][\w-]{0,60}[.:/]",
    ),
)


def _may_hold_secret(name: str) -> bool:
    return name not in SEARCH_VARIABLES and name != "DEBIAN_FRONTEND"


ONLY_IN_COMMANDS = (
    # Any assignment but that of a search path, a version or apt's front end
    Pattern(
        "=",
        r"(?<=\x1f)(?P<name>[\w-]{1,80})=(?P<secret>[^\x1f]+)",
        accepts_name=_may_hold_secret,
    ),
    Pattern(
        "=",
        rf"(?<![\w-])(?P<name>[\w-]{{1,80}})=(?!{_IS_VERSION}){_VALUE}",
        accepts_name=_may_hold_secret,
    ),
    # What is echoed into a file
    Pattern(
        "echo|printf",
        rf"{_ECHO}(?P<secret>[^;&|>]{{1,4000}}?)\s?(?:>(?!&)|\|\s?(?:sudo )?(?:base64|tee)\b)",
    ),
    # A long word of capitals, small letters and digits
    Pattern(
        "[a-z0-9+]{20}",
        r"""(?<![^\s"'])(?=[\w+]{0,200}\d)(?=[\w+]{0,200}[a-z])(?=[\w+]{0,200}[A-Z])"""
        r"""(?P<secret>[A-Za-z0-9+]{20,}={0,2})(?![^\s"';])""",
    ),
)
