"""Readers of a matrix's values. Each takes what TOML gave and its `Place`, and returns it checked."""

import difflib
import re
from datetime import date, datetime

from packaging.utils import canonicalize_name

from envcheck.core.components.table import BY_NAME, BY_WORD
from envcheck.core.subjects.modules.data import PRGENVS
from envcheck.core.subjects.rdma import data as rdma
from envcheck.core.version import Range, RangeError
from envcheck.matrix.model import MODULE, PLACEHOLDER, Contains, Setting, Versions, Waiver
from envcheck.matrix.place import KeyLocation, suggest

FABRICS = tuple(rdma.FABRICS)
ACCELERATORS = ("cuda", "rocm", "none")
MAX_RANGE = 500  # characters
_DISTRIBUTION = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?")  # PEP 508


def accelerator(value: object, place: KeyLocation) -> str:
    return place.choice(value, "accelerator", ACCELERATORS)


def fabric(value: object, place: KeyLocation) -> str:
    return place.choice(value, "fabric", FABRICS)


def mpi(value: object, place: KeyLocation) -> dict[str, bool]:
    table = place.fields(value, ("gpu_aware", "gpu_topology"))
    return {key: place.at(key).flag(item) for key, item in table.items()}


def count(value: object, place: KeyLocation) -> int:
    if isinstance(value, bool) or not re.fullmatch(r"[1-9][0-9]{0,3}", str(value).strip()):
        raise place.error("expected a whole number from 1, such as 8")
    return int(str(value))


def word(value: object, place: KeyLocation) -> str:
    text = place.text(value).strip()
    if len(text.split()) != 1 or not text.isprintable():
        raise place.error("expected one name, without spaces")
    return text


def provider(value: object, place: KeyLocation) -> str:
    return word(value, place).lower()


def component(value: object, place: KeyLocation) -> str:
    return _component(place.text(value), place)


def module(value: object, place: KeyLocation) -> str:
    name = place.text(value).strip()
    if _is_module(name):
        return name
    likely = name.removeprefix("import ").removesuffix(".py").replace("-", "_").replace("/", ".")
    advice = (
        f'did you mean "{likely}"?'
        if _is_module(likely)
        else 'write what follows "import" in Python'
    )
    raise place.error(f'"{name}" is not a module name; {advice}')


def environment_module(value: object, place: KeyLocation) -> str:
    """A name or glob, in which `{component}` stands for that component's version."""
    name = word(value, place).rstrip("/")
    if not name or re.search("[{}:]", PLACEHOLDER.sub("", name)):
        raise place.error(
            'not the name of a module; write one such as "gcc", "gcc/9.*" or "app/1.0-{cray-cdt}"'
        )
    return PLACEHOLDER.sub(lambda found: f"{{{_component(found[1], place)}}}", name)


def command(value: object, place: KeyLocation) -> str:
    name = place.text(value).strip()
    if not name or not name.isprintable():
        raise place.error("expected the name or path of a program")
    program, *arguments = name.split()
    if arguments and ("/" not in program or arguments[0].startswith("-")):
        raise place.error(f'a command is a program without arguments; did you mean "{program}"?')
    return name


def components(value: object, place: KeyLocation) -> Versions:
    versions: Versions = {}
    for name, item, at in place.entries(value, _component_or_module):
        if name == MODULE:
            versions |= _modules(item, at)
        else:
            versions[name] = (
                _name(item, at) if name in BY_NAME and BY_NAME[name].named else _range(item, at)
            )
    return versions


def row(value: object, place: KeyLocation) -> Versions:
    """Components that must all be as stated. An empty table would match every target."""
    versions = components(value, place)
    if not versions:
        raise place.error('names no component; add one, such as cuda = "12"')
    return versions


def packages(value: object, place: KeyLocation) -> Versions:
    return {name: _range(item, at) for name, item, at in place.entries(value, _distribution)}


def variables(value: object, place: KeyLocation) -> dict[str, Setting]:
    return {name: _setting(item, at) for name, item, at in place.entries(value, _variable)}


def sentence(value: object, place: KeyLocation) -> str:
    return " ".join(place.text(value).split())


def waiver(value: object, place: KeyLocation) -> Waiver:
    table = place.fields(value, ("rule", "subject", "reason", "until"))
    rule = sentence(table.get("rule", ""), place.at("rule")).lower().replace("_", "-")
    if not rule:
        raise place.at("rule").error(
            "missing; name the rule to waive, as `envcheck explain` lists it"
        )
    if place.rules is not None and rule not in place.rules:
        raise place.at("rule").unknown("rule", rule, place.rules)
    reason = sentence(table.get("reason", ""), place.at("reason"))
    if not reason:
        raise place.at("reason").error('missing; say why this is acceptable, with reason = "..."')
    subject = _subject(table["subject"], place.at("subject"), rule) if "subject" in table else None
    until = _day(table["until"], place.at("until")) if "until" in table else None
    return Waiver(rule, reason, subject, until)


def _is_module(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _component(key: str, place: KeyLocation) -> str:
    spelt = key.strip().lower()
    if spelt not in BY_WORD and key in place.top_keys:
        raise place.misplaced(key)
    if spelt not in BY_WORD:
        advice = suggest(key, BY_WORD)
        raise place.error(
            f'unknown component "{key}"; {advice} (Python distributions go in [packages])'
        )
    return BY_WORD[spelt].name


def _component_or_module(key: str, place: KeyLocation) -> str:
    if key.strip().lower() in ("module", "modules"):
        return MODULE
    return (
        _module(key.removeprefix(MODULE), place)
        if key.startswith(MODULE)
        else _component(key, place)
    )


def _modules(value: object, place: KeyLocation) -> Versions:
    """What TOML makes of `module.gcc = ">=9"`."""
    if not isinstance(value, dict) or not value:
        raise place.error('name a loaded module and its range: module.gcc = ">=9"')
    return {name: _range(item, at) for name, item, at in place.entries(value, _module)}


def _module(key: str, place: KeyLocation) -> str:
    if (
        not re.fullmatch(r"[^\s:*?\[{}]+", key)
        or re.search(r"/([0-9]|$)", key)
        or not key.isprintable()
    ):
        raise place.error(
            'write the name of the module without a version or glob: module.gcc = ">=9"'
        )
    return MODULE + key


def _name(value: object, place: KeyLocation) -> Range | None:
    """Sites add suites of their own, so only a near miss of a known name is refused."""
    if value is False:
        return None
    if value is True:
        raise place.error('write "*" for any, or false for "must be absent"')
    text = place.text(value)
    if text.strip().lower() == "false":
        raise place.error('for "must be absent", write false without quotes')
    try:
        wanted = Range.of_names(re.sub("(?i)prgenv-", "", text))
    except RangeError as error:
        raise place.error(str(error)) from None
    for name in filter(None, (wanted.exact, *wanted.refused)):
        close = difflib.get_close_matches(name, PRGENVS, n=1, cutoff=0.8)
        if close and name not in PRGENVS and "===" not in text:
            raise place.error(f'did you mean "{close[0]}"? If not, write "==={name}"')
    return wanted


def _distribution(key: str, place: KeyLocation) -> str:
    if not _DISTRIBUTION.fullmatch(key.strip()):
        raise place.error(
            'not the name of a distribution; write it as pip lists it: torch = ">=2.6"'
        )
    return canonicalize_name(key.strip())


def _variable(key: str, place: KeyLocation) -> str:
    if not re.fullmatch(r"[^\s=$\0]+", key.strip()):
        raise place.error('not the name of a variable; write it bare: NCCL_DEBUG = "WARN"')
    return key.strip()


def _range(value: object, place: KeyLocation) -> Range | None:
    if value is False:
        return None
    if value is True:
        raise place.error('write "*" for any version, or false for "must be absent"')
    if isinstance(value, list):
        raise place.error(
            "expected one range, found a list; for alternatives, give each an [[allow]] row"
        )
    if isinstance(value, dict):
        raise place.error(
            'expected a range, found a table; a name with a dot needs quotes: "zope.event"'
        )
    text = place.text(value)
    if text.strip().lower() == "false":
        raise place.error('for "must be absent", write false without quotes')
    if len(text) > MAX_RANGE:
        raise place.error(f"a range has at most {MAX_RANGE} characters")
    try:
        return Range.parse(text)
    except RangeError as error:
        raise place.error(str(error)) from None


def _setting(value: object, place: KeyLocation) -> Setting:
    if isinstance(value, dict):
        return _contains(
            place.fields(value, ("contains",)).get("contains", []), place.at("contains")
        )
    if value is True:
        raise place.error('write "*" for "set to anything", or "true" for that very value')
    return None if value is False else place.text(value)


def _contains(value: object, place: KeyLocation) -> Contains:
    texts = (
        place.items(value, lambda item, at: at.text(item))
        if isinstance(value, list)
        else (place.text(value),)
    )
    if not texts or not all(text and ":" not in text for text in texts):
        raise place.error(
            'expected one element of the path, or a list of them: { contains = "/opt/lib" }'
        )
    return Contains(texts)


def _subject(value: object, place: KeyLocation, rule: str) -> str:
    """A waiver's subject, which may be spelt in any way that the requirement itself may be."""
    subject = place.text(value).strip()
    if not subject:
        raise place.error("empty; leave it out to waive every finding of the rule")
    if rule == "component-version" and subject.lower() in BY_WORD:
        return BY_WORD[subject.lower()].name
    if rule == "package-version" and _DISTRIBUTION.fullmatch(subject):
        return canonicalize_name(subject)
    return subject


def _day(value: object, place: KeyLocation) -> date:
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    try:
        return datetime.strptime(str(value).strip(), "%Y-%m-%d").date()
    except ValueError:
        raise place.error(
            f'"{value}" is not a day; write year-month-day, such as 2027-03-01'
        ) from None
