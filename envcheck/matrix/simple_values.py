"""Readers of a matrix's simple values.

Each takes what TOML gave and its `KeyLocation`, and returns the checked value or raises UsageError.
"""

import re

from envcheck.core.cpus import CPUS, Cpu, normalise_cpu
from envcheck.core.subjects.rdma import data as rdma
from envcheck.core.version import version_numbers
from envcheck.matrix.location import KeyLocation
from envcheck.matrix.model import PLACEHOLDER, Contains, Setting
from envcheck.matrix.version_tables import read_component_name

FABRICS = tuple(rdma.FABRICS)
ACCELERATORS = ("cuda", "rocm", "none")

_COUNT = re.compile(r"[1-9][0-9]{0,3}")
_VERSION = re.compile(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}")
_VARIABLE_NAME = re.compile(r"[^\s=$\0]+")

# What a shell would expand. Taken literally it matches nothing, so a forbidden file would pass.
_UNSUPPORTED_IN_PATHS = (
    (
        r"\{[^/{}]*\.\.[^/{}]*\}|\{[^{}]*,[^{}]*\}",
        "braces are not expanded; give each alternative a line of its own",
    ),
    (r"[^/]\*\*|\*\*[^/]", '"**" must be a whole name, as in "/app/**/*.pem"'),
    (r"\[\^", 'write "[!...]" for any character but these'),
    (r"\$\{|/\$\w", 'variables are not expanded; write the path out, or "[$]" for a dollar sign'),
)


def read_string(value: object, location: KeyLocation) -> str:
    return location.read_string(value)


def read_stripped(value: object, location: KeyLocation) -> str:
    """Return a string without the white space around it."""
    return location.read_string(value).strip()


def read_sentence(value: object, location: KeyLocation) -> str:
    """Return a string on one line, with single spaces."""
    return " ".join(location.read_string(value).split())


def read_count(value: object, location: KeyLocation) -> int:
    if not _COUNT.fullmatch(str(value).strip()):
        raise location.error("expected a whole number of 1 or more, such as 8")
    return int(str(value))


def read_version(value: object, location: KeyLocation) -> str:
    """Return one version, without the letter of "R550" or "v6.4"."""
    version = re.sub("^[rRvV]", "", read_stripped(value, location))
    if not _VERSION.fullmatch(version) or not version_numbers(version):
        raise location.error(f'expected one version, such as "550.54.15", and not "{version}"')
    return version


def read_accelerator(value: object, location: KeyLocation) -> str:
    return location.read_choice(value, "accelerator", ACCELERATORS)


def read_cpu(value: object, location: KeyLocation) -> Cpu:
    """Return a CPU, which may be written as `uname -m` prints it, or as a platform."""
    name = read_stripped(value, location).lower().removeprefix("linux/")
    return location.read_choice(normalise_cpu(name), "CPU", CPUS)


def read_fabric(value: object, location: KeyLocation) -> str:
    return location.read_choice(value, "fabric", FABRICS)


def read_provider(value: object, location: KeyLocation) -> str:
    return _read_word(value, location).lower()


def read_mpi(value: object, location: KeyLocation) -> dict[str, bool]:
    table = location.read_fields(value, ("gpu_aware", "gpu_topology"))
    return {key: location.at(key).read_flag(item) for key, item in table.items()}


def read_python_module(value: object, location: KeyLocation) -> str:
    name = read_stripped(value, location)
    if _is_python_module_name(name):
        return name

    likely_name = name.removeprefix("import ").removesuffix(".py")
    likely_name = likely_name.replace("-", "_").replace("/", ".")
    if _is_python_module_name(likely_name):
        advice = f'did you mean "{likely_name}"?'
    else:
        advice = 'write what follows "import" in Python'

    raise location.error(f'"{name}" is not a module name; {advice}')


def read_environment_module(value: object, location: KeyLocation) -> str:
    """Return a module's name or glob, where `{component}` stands for that component's version."""
    name = _read_word(value, location).rstrip("/")
    if not name or re.search("[{}:]", PLACEHOLDER.sub("", name)):
        raise location.error(
            'not the name of a module; write one such as "gcc", "gcc/9.*" or "app/1.0-{cray-cdt}"'
        )

    def normalise_placeholder(match: re.Match[str]) -> str:
        return "{" + read_component_name(match[1], location) + "}"

    return PLACEHOLDER.sub(normalise_placeholder, name)


def read_program(value: object, location: KeyLocation) -> str:
    """Return the name or path of a program. A path may hold spaces, but no options may follow."""
    name = read_stripped(value, location)
    if not name or not name.isprintable():
        raise location.error("expected the name or path of a program")

    program, *arguments = name.split()
    if arguments and ("/" not in program or arguments[0].startswith("-")):
        raise location.error(f'a command is a program without arguments; did you mean "{program}"?')

    return name


def read_variables(value: object, location: KeyLocation) -> dict[str, Setting]:
    settings = {}
    for name, item, entry_location in location.read_entries(value, read_variable_name):
        settings[name] = _read_setting(item, entry_location)
    return settings


def read_files(value: object, location: KeyLocation) -> dict[str, bool]:
    entries = location.read_entries(value, _read_path_pattern)
    return {pattern: item_location.read_flag(item) for pattern, item, item_location in entries}


def _read_path_pattern(key: str, location: KeyLocation) -> str:
    pattern = key.strip()
    if not pattern.startswith("/") or not pattern.isprintable():
        raise location.error(
            'expected an absolute path in quotes, such as "/app/model.bin" = true; '
            'for a name in any directory, write "/**/*.pem" = false'
        )

    for syntax, advice in _UNSUPPORTED_IN_PATHS:
        if re.search(syntax, pattern):
            raise location.error(advice)
    return pattern


def _read_word(value: object, location: KeyLocation) -> str:
    text = read_stripped(value, location)
    if len(text.split()) != 1 or not text.isprintable():
        raise location.error("expected one name, without spaces")
    return text


def _is_python_module_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def read_variable_name(key: str, location: KeyLocation) -> str:
    name = key.strip()
    if not _VARIABLE_NAME.fullmatch(name):
        raise location.error(
            'not the name of a variable; write the name alone: NCCL_DEBUG = "WARN"'
        )
    return name


def _read_setting(value: object, location: KeyLocation) -> Setting:
    if isinstance(value, dict):
        table = location.read_fields(value, ("contains",))
        return _read_contains(table.get("contains", []), location.at("contains"))

    if value is True:
        raise location.error('write "*" for "set to anything", or "true" for that literal value')
    if value is False:
        return None
    return location.read_string(value)


def _read_contains(value: object, location: KeyLocation) -> Contains:
    if isinstance(value, list):
        elements = location.read_list(value, read_string)
    else:
        elements = (location.read_string(value),)

    if not elements or any(not element or ":" in element for element in elements):
        raise location.error(
            'expected one element of the path, or a list of them: { contains = "/opt/lib" }'
        )
    return Contains(elements)
