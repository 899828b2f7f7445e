"""The JSON Schema of a matrix, for editors.

It has the plain spelling of everything, and the loader stays the judge: that also forgives case, and refuses
what no schema can, such as a range that nothing satisfies.
"""

from collections.abc import Collection, Iterable
from typing import Any

from envcheck.core.components.table import BY_WORD
from envcheck.core.subjects.device.gpus import BRANDS, GPUS
from envcheck.core.subjects.modules.data import PRGENVS
from envcheck.matrix import files, hosts, measurements, values
from envcheck.matrix.figures import FIGURES
from envcheck.matrix.keys import KEYS

Schema = dict[str, Any]
DRAFT = "http://json-schema.org/draft-07/schema#"
_CLAUSE = r"(\*|(==|!=|~=|<=|>=|<|>|=)? *[vV]?[0-9]+(\.[0-9]+)*(\.[xX*])*)"
_ABSENT = {"const": False, "description": "It must not be there."}


def matrix_schema(rules: Collection[str]) -> Schema:
    """`rules` are those that a waiver may name."""
    keys = _requirements() | _machines() | _modules() | _measurements() | {"waive": _waivers(rules)}
    keys["when"] = _conditions(
        {name: keys[name] for name, key in KEYS.items() if key.add and name in keys}
    )
    base = _text("A shipped matrix, or a path relative to this file.", examples=files.shipped())
    own = {
        "schema": {"const": files.SCHEMA, "description": "The version of this format."},
        "extends": {
            "description": "The matrices that this one adds to.",
            "anyOf": [base, _list("In order.", base)],
        },
    }
    properties = own | {name: keys.get(name, {}) for name in KEYS}
    top = _table(
        "What a target must have, on top of the checks that always run.", properties, ["schema"]
    )
    return {"$schema": DRAFT, "title": "envcheck matrix", **top, "definitions": _definitions()}


def _definitions() -> Schema:
    pattern = rf"^ *(=== *[^ ,]+|{_CLAUSE}([ ,]+{_CLAUSE})*) *$"
    versions = _text(
        'A range: "12.4", ">=12.4,<13", or "*" for any.',
        pattern=pattern,
        maxLength=values.MAX_RANGE,
    )
    name = {"anyOf": [_text('A name, "!=name" or "*".', examples=list(PRGENVS)), _ABSENT]}
    known = {
        word: _about(
            f"{spec.title}{'' if word == spec.name else f' (the same as {spec.name})'}.", value
        )
        for word, spec in BY_WORD.items()
        for value in [name if spec.named else _ref("range")]
    }
    loaded = _entries(
        'The versions of loaded environment modules: module.gcc = ">=9".', _ref("range")
    )
    components = _table(
        "Components, each with a range or false.", {**known, "module": loaded, "modules": loaded}
    )
    return {
        "range": {"anyOf": [versions, _ABSENT]},
        "components": {**components, "patternProperties": {r"^module\.": _ref("range")}},
    }


def _requirements() -> Schema:
    element = _text("An element between its colons. It may be a glob.", pattern="^[^:]+$")
    contains = {
        "description": "Elements that the path must have.",
        "anyOf": [element, _list("All of them.", element)],
    }
    value = _text('Its value, in which $NAME is another variable, or "*" for any.')
    setting = {
        "anyOf": [
            value,
            _ABSENT,
            _table("A list with colons.", {"contains": contains}, ["contains"]),
        ]
    }
    mpi = {
        "gpu_aware": _flag("MPI is built and enabled for GPU buffers; at tier gpu, seen to work."),
        "gpu_topology": _flag("hwloc can see the GPUs."),
    }
    return {
        "accelerator": _choice("What the frameworks must be built for.", values.ACCELERATORS),
        "fabric": _choice("The network that NCCL must be able to use.", values.FABRICS),
        "providers": _list("Verbs providers, where they are not the fabric's usual one.", _word()),
        "mpi": _table("What MPI must support.", mpi),
        "agree": _list(
            "Components whose copies must all be of one version.", _choice("A component.", BY_WORD)
        ),
        "imports": _list(
            "Python modules that must import.", _text("A module.", pattern=r"^[^ /-]+$")
        ),
        "commands": _list(
            "Programs that must load.", _text("A name on PATH, or a path.", minLength=1)
        ),
        "require": _about(
            "The versions of components. The copy that loads is judged.", _ref("components")
        ),
        "packages": _entries("The versions of Python distributions.", _ref("range")),
        "env": _entries("Variables that the job must have, or must not.", setting),
        "allow": _list(
            "Combinations of components, of which one must match.", _row("A combination.")
        ),
    }


def _machines() -> Schema:
    def version(about: str) -> Schema:
        return _text(about, pattern=r"^[rRvV]?[0-9]+(\.[0-9]+){0,3}$")

    host = {
        "gpu": _text(
            "A model, sm_NN or gfxNNN.", examples=list(dict.fromkeys(gpu.model for gpu in GPUS))
        ),
        "driver": version('The driver, such as "550.54.15", or "6.4" for AMD.'),
        "runtime": _choice("How its containers get the GPUs.", hosts.RUNTIMES),
        "nodes": _text("A glob for the names of its machines."),
    }
    gpu = {"arch": _text("sm_NN or gfxNNN."), "line": _choice("Its product line.", BRANDS)}
    release = {
        "driver": version("The first driver that came with it."),
        "ptx": version("Its PTX ISA."),
        "floor": version("The lowest driver on which it runs."),
        "lowest_gpu": _text("The lowest sm_NN that its math libraries serve."),
    }
    vendor = {
        "gpus": _entries("GPUs, by model.", _table("A GPU.", gpu, ["arch"])),
        "cuda": _entries('CUDA releases, such as "13.6".', _table("A release.", release, release)),
    }
    address = _text("A host name or an IPv4 address.", pattern="^[A-Za-z0-9_][A-Za-z0-9_.-]*$")
    job = {
        "together": _flag("Whether the targets of a run are the members of one job."),
        "ssh_port": {
            "type": "integer",
            "minimum": 1,
            "maximum": 65535,
            "description": "Of the members' sshd.",
        },
        "addresses": _entries("Where the launcher reaches each member, by its name.", address),
    }
    return {
        "job": _table("A job across several targets.", job),
        "gpus": {
            "type": "integer",
            "minimum": 1,
            "maximum": 9999,
            "description": "How many GPUs the job must see.",
        },
        "hosts": _entries(
            "Machines that the target must work on, by name.", _table("A kind of machine.", host)
        ),
        "vendor": _table("A site's own rows for the vendor tables.", vendor),
    }


def _modules() -> Schema:
    module = _word("A name or glob, in which {component} stands for that component's version.")
    return {
        "modules": _list("Environment modules that must be loaded.", module),
        "available_modules": _list("Environment modules that must be loadable.", module),
        "forbid_modules": _list("Environment modules that fail the run if loaded.", module),
        "avoid_modules": _list("Environment modules that warn if loaded.", module),
    }


def _measurements() -> Schema:
    def texts(about: str) -> Schema:
        return {"description": about, "type": ["string", "array"], "items": {"type": "string"}}

    def share(about: str) -> Schema:
        return _text(f'{about}, such as "10%".', pattern=r"^[0-9]+(\.[0-9]+)? *%$")

    seconds = {"type": "number", "exclusiveMinimum": 0, "maximum": measurements.MAX_SECONDS}
    check = {
        "name": _text("The subject of its finding.", minLength=1),
        "run": texts("The command, as a line or as words. No shell runs it."),
        "tier": _choice("The tier from which it runs.", ("exec", "gpu")),
        "timeout": {**seconds, "description": "In seconds."},
        "find": texts("Patterns that its output must match."),
        "forbid": texts("Patterns that its output must not match."),
        "distinct": _text(
            "A pattern with one group, whose matches must be two or more, and all differ."
        ),
        "figures": _entries(
            "Figures to read from its output, by name.", _text("A pattern with one group.")
        ),
    }
    reference = {
        "figure": _text("One of envcheck's figures, or of a check's.", examples=list(FIGURES)),
        "value": {"type": "number", "description": "What it should be."},
        "tolerance": share("How far it may lie on either side"),
        "below": share("How far it may lie below"),
        "above": share("How far it may lie above"),
        "host": _text("The host to which this applies; without it, every other one."),
    }
    tolerant = {"anyOf": [{"required": [key]} for key in ("tolerance", "below", "above")]}
    return {
        "check": _list(
            "Commands of your own, run in the target.", _table("A command.", check, ["name", "run"])
        ),
        "reference": _list(
            "Values that measured figures are held to.",
            _table("A value.", reference, ["figure", "value"]) | tolerant,
        ),
    }


def _conditions(conditional: Schema) -> Schema:
    own = {
        "if": _row("Components that must all be as stated."),
        "reason": _text("Repeated by its findings."),
    }
    adds = {"anyOf": [{"required": [name]} for name in conditional]}
    return _list(
        "Further keys, under a condition.", _table("A condition.", own | conditional, ["if"]) | adds
    )


def _waivers(rules: Collection[str]) -> Schema:
    waiver = {
        "rule": _choice("The rule, as `envcheck explain` lists it.", sorted(rules)),
        "subject": _text(
            "The finding's subject, exact or a glob; without it, every subject.", minLength=1
        ),
        "reason": _text("Why this is acceptable.", minLength=1),
        "until": _text("The last day on which it holds.", format="date"),
    }
    return _list("Findings that are accepted.", _table("A waiver.", waiver, ["rule", "reason"]))


def _table(about: str, properties: Schema, required: Iterable[str] = ()) -> Schema:
    table = {
        "description": about,
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
    }
    return table | ({"required": list(required)} if required else {})


def _entries(about: str, value: Schema) -> Schema:
    return {"description": about, "type": "object", "additionalProperties": value}


def _list(about: str, item: Schema) -> Schema:
    return {"description": about, "type": "array", "items": item}


def _text(about: str, **limits: object) -> Schema:
    return {"description": about, "type": "string", **limits}


def _word(about: str = "A name.") -> Schema:
    return _text(about, pattern="^[^ ]+$")


def _flag(about: str) -> Schema:
    return {"description": about, "type": "boolean"}


def _choice(about: str, choices: Iterable[str]) -> Schema:
    return _text(about, enum=list(choices))


def _row(about: str) -> Schema:
    return _about(about, _ref("components")) | {"minProperties": 1}


def _about(about: str, schema: Schema) -> Schema:
    """Draft 7 ignores whatever stands beside a reference."""
    return {"description": about, "allOf": [schema]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
