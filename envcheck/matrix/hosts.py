"""The machines that an image must work on: `--host`, `[hosts.*]`, and a site's own vendor rows."""

import difflib
import functools
import re
from collections.abc import Sequence
from dataclasses import replace

from envcheck.core.knowledge.cuda import Toolkit
from envcheck.core.knowledge.gpus import BRANDS, Gpu
from envcheck.core.version import numbers
from envcheck.matrix.model import Host, Matrix
from envcheck.matrix.place import Place

RUNTIMES = ("docker", "cdi", "gke", "apptainer")
_ARCH = re.compile(r"sm_[1-9]\d{1,2}|gfx\d{1,2}[0-9a-f]{2}(:(xnack|sramecc)[+-])*")
_DRIVER = re.compile(r"[0-9]{3}(\.[0-9]+){1,2}")
# Words that vendors' tools print around a model, and that do not change what it is
_FILLER = re.compile(r"nvidia|tesla|geforce|amd|instinct|radeon|agx|gpu")


def read_hosts(value: object, place: Place) -> dict[str, Host]:
    return {name: _host(name, item, at) for name, item, at in place.entries(value, lambda key, _: key.strip())}


def read_gpus(value: object, place: Place) -> tuple[Gpu, ...]:
    rows = []
    for model, item, at in place.entries(value, lambda key, _: key.strip()):
        table = at.fields(item, ("arch", "line"))
        arch = _arch(at.at("arch").text(table.get("arch", "")))
        if arch is None:
            raise at.at("arch").error('expected "sm_NN" or "gfxNNN"')
        line = at.at("line").text(table.get("line", "")).strip().lower()
        line = re.sub("data[ _-]?cent(er|re)", "data-center", line)
        if line and line not in BRANDS:
            raise at.at("line").unknown("product line", line, BRANDS)
        rows.append(Gpu(model, arch, line))
    return tuple(rows)


def read_toolkits(value: object, place: Place) -> tuple[Toolkit, ...]:
    rows = []
    for release, item, at in place.entries(value, lambda key, _: release_name(key)):
        if not re.fullmatch(r"\d+\.\d+", release):
            raise at.error('expected a release in quotes, such as [vendor.cuda."13.6"]')
        table = at.fields(item, ("driver", "ptx", "floor", "lowest_gpu"))
        for key in ("driver", "ptx", "floor", "lowest_gpu"):
            if key not in table:
                raise at.at(key).error("missing; a release needs driver, ptx, floor and lowest_gpu")
        lowest = _arch(at.at("lowest_gpu").text(table["lowest_gpu"])) or ""
        if not lowest.startswith("sm_"):
            raise at.at("lowest_gpu").error('expected "sm_NN"')
        driver, ptx, floor = (_version(table[key], at.at(key)) for key in ("driver", "ptx", "floor"))
        rows.append(Toolkit(release, driver, ptx, floor, int(lowest[3:])))
    return tuple(rows)


def release_name(key: str) -> str:
    return key.strip().lower().removeprefix("v")


def with_hosts(matrix: Matrix, specs: Sequence[str] = ()) -> Matrix:
    """With the hosts of the command line added, and every GPU looked up. Raises UsageError."""
    hosts = {**matrix.hosts, **{host.name: host for host in map(_from_spec, specs)}}
    return replace(matrix, hosts={name: _resolve(host, matrix.vendor.all_gpus) for name, host in hosts.items()})


def find_gpu(name: str, known: Sequence[Gpu]) -> Gpu | None:
    """By its architecture, or by the longest model whose words its name holds: "NVIDIA H100 80GB HBM3" is an H100."""
    arch = _arch(name)
    if arch is not None:
        return Gpu(arch, arch)
    words = _words(name)
    fitting = [gpu for gpu in known if _holds(words, _words(gpu.model))]
    return max(fitting, key=lambda gpu: len(_words(gpu.model)), default=None)


def _host(name: str, value: object, place: Place) -> Host:
    table = place.fields(value, ("gpu", "driver", "runtime", "nodes"))
    runtime = place.at("runtime").choice(table.get("runtime", "docker"), "runtime", RUNTIMES)
    driver = _version(table["driver"], place.at("driver")) if "driver" in table else None
    model = place.at("gpu").text(table["gpu"]).strip() if "gpu" in table else None
    nodes = place.at("nodes").text(table["nodes"]).strip() if "nodes" in table else None
    return Host(name, model, None, driver, runtime, f"{place.file}: {place.key}", nodes)


def _from_spec(spec: str) -> Host:
    place = Place("--host", spec)
    pairs = [_pair(part) for part in re.split(r"[,;]|\s(?=\w+\s*=)", spec) if part.strip()]
    table: dict[str, object] = dict(pairs)
    if len(table) != len(pairs) or not pairs:
        raise place.error("expected gpu=MODEL,driver=VERSION,runtime=NAME, each at most once")
    return _host(spec.strip(), table, place)


def _pair(part: str) -> tuple[str, str]:
    """Without a key it is a model or a driver, as in the CSV of `nvidia-smi --query-gpu=name,driver_version`."""
    key, equals, value = (text.strip().strip("\"'") for text in part.partition("="))
    return (key, value) if equals else ("driver" if _DRIVER.fullmatch(key) else "gpu", key)


def _check_one_gpu(name: str, gpu: Gpu, known: Sequence[Gpu], place: Place) -> None:
    """The words around a model are passed over, so none of them may be something that the user meant to count."""
    rest = tuple(word for word in _words(name) if word not in _words(gpu.model))
    other = find_gpu(" ".join(rest), known)
    if other is not None and other.arch != gpu.arch:
        raise place.error(f'"{name}" names two GPUs, {gpu.model} and {other.model}; declare a host for each')
    if "=" in name or _DRIVER.search(name):
        raise place.error(f'"{name}" holds more than a GPU; give the driver and the runtime keys of their own')


def _resolve(host: Host, known: Sequence[Gpu]) -> Host:
    if host.model is None:
        return host
    gpu = find_gpu(host.model, known)
    place = Place(*host.source.split(": ", 1))
    if gpu is None:
        models = {" ".join(_words(each.model)): each.model for each in known}
        near = [name for name in models if {*_words(host.model)} <= {*name.split()}][:6]
        near = near or difflib.get_close_matches(" ".join(_words(host.model)), models, n=4, cutoff=0.3)
        nearest = f"the nearest are {', '.join(models[name] for name in near)}. " if near else ""
        raise place.error(
            f'unknown GPU "{host.model}"; {nearest}Any GPU can be given as sm_NN (sm_90) or gfxNNN (gfx942), '
            "or added under [vendor.gpus]"
        )
    _check_one_gpu(host.model, gpu, known, place)
    if host.driver and gpu.stack != replace(host, gpu=None).stack:
        example = "550.54.15" if gpu.stack == "cuda" else "6.4"
        raise place.error(f'driver "{host.driver}" is not one for {gpu.model}; write it as {example}')
    return replace(host, gpu=gpu)


def _version(value: object, place: Place) -> str:
    text = re.sub("^[rRvV]", "", place.text(value).strip())
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}", text) or not numbers(text):
        raise place.error(f'expected one version, such as "550.54.15", and not "{text}"')
    return text


def _arch(name: str) -> str | None:
    arch = re.sub(r"^(?:sm|compute)[_ -]?(\d+)\.?(\d)[af]?$", r"sm_\1\2", name.strip().lower())
    arch = re.sub(r"^(\d\d?)\.(\d)$", r"sm_\1\2", arch)  # a compute capability
    return arch if _ARCH.fullmatch(arch) else None


@functools.cache
def _words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"\b(rtx|gtx|rx)(?=\d|a\d)", r"\1 ", name.lower())
    return tuple(word for word in re.findall("[a-z0-9]+", spaced) if not _FILLER.fullmatch(word))


def _holds(words: Sequence[str], model: Sequence[str]) -> bool:
    """ "A6000" and "4090" stand for their RTX, but "RTX 6000" alone is two different GPUs."""
    short = model[1:] if model[0] in ("rtx", "gtx", "rx") and len(model) == 2 else model
    return any(words[at : at + len(short)] == short for at in range(len(words)))
