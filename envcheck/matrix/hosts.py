"""The machines that an image must work on: `--host`, `[hosts.*]`, and a site's own vendor rows."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

from envcheck.core.subjects.device.gpus import BRANDS, Gpu
from envcheck.core.subjects.nvidia.data import Toolkit
from envcheck.core.version import numbers
from envcheck.matrix.gpu_names import find_gpu, model_words, parse_arch, unexplained_words
from envcheck.matrix.model import Host, Matrix, Runtime
from envcheck.matrix.place import KeyLocation

# Rules look up the GPUs of a node by the same names.

RUNTIMES: tuple[Runtime, ...] = ("docker", "cdi", "gke", "apptainer")
_DRIVER = re.compile(r"[0-9]{3}(\.[0-9]+){1,2}")


def read_hosts(value: object, place: KeyLocation) -> dict[str, Host]:
    return {
        name: _host(name, item, at)
        for name, item, at in place.entries(value, lambda key, _: key.strip())
    }


def read_gpus(value: object, place: KeyLocation) -> tuple[Gpu, ...]:
    rows = []
    for model, item, at in place.entries(value, lambda key, _: key.strip()):
        if not model_words(model):
            raise at.error("expected the name of a model, such as X100")
        table = at.fields(item, ("arch", "line"))
        arch = parse_arch(at.at("arch").text(table.get("arch", "")))
        if arch is None:
            raise at.at("arch").error('expected "sm_NN" or "gfxNNN"')
        line = at.at("line").text(table.get("line", "")).strip().lower()
        line = re.sub("data[ _-]?cent(er|re)", "data-center", line)
        if line and line not in BRANDS:
            raise at.at("line").unknown("product line", line, BRANDS)
        rows.append(Gpu(model, arch, line))
    return tuple(rows)


def read_toolkits(value: object, place: KeyLocation) -> tuple[Toolkit, ...]:
    rows = []
    for release, item, at in place.entries(value, lambda key, _: release_name(key)):
        if not re.fullmatch(r"\d+\.\d+", release):
            raise at.error('expected a release in quotes, such as [vendor.cuda."13.6"]')
        table = at.fields(item, ("driver", "ptx", "floor", "lowest_gpu"))
        for key in ("driver", "ptx", "floor", "lowest_gpu"):
            if key not in table:
                raise at.at(key).error("missing; a release needs driver, ptx, floor and lowest_gpu")
        lowest = parse_arch(at.at("lowest_gpu").text(table["lowest_gpu"])) or ""
        if not lowest.startswith("sm_"):
            raise at.at("lowest_gpu").error('expected "sm_NN"')
        driver, ptx, floor = (
            _version(table[key], at.at(key)) for key in ("driver", "ptx", "floor")
        )
        rows.append(Toolkit(release, driver, ptx, floor, int(lowest[3:])))
    return tuple(rows)


def release_name(key: str) -> str:
    return key.strip().lower().removeprefix("v")


def with_hosts(matrix: Matrix, specs: Sequence[str] = ()) -> Matrix:
    """With the hosts of the command line added, and every GPU looked up. Raises UsageError."""
    hosts = dict(matrix.hosts)
    for host in map(_from_spec, specs):
        if host.name in matrix.hosts:
            place = KeyLocation("--host", host.name)
            raise place.error(
                f"that is also the name of {hosts[host.name].source}; rename it, or leave this one out"
            )
        hosts[host.name] = host

    return replace(
        matrix, hosts={name: _resolve(host, matrix.vendor.all_gpus) for name, host in hosts.items()}
    )


def _host(name: str, value: object, place: KeyLocation) -> Host:
    if not name:
        raise place.error("a host needs a name, such as [hosts.h100]")

    table = place.fields(value, ("gpu", "driver", "runtime", "nodes"))
    for key, item in table.items():
        if isinstance(item, str) and not item.strip():
            raise place.at(key).error("empty; give it a value, or leave it out")

    runtime = place.at("runtime").choice(table.get("runtime", "docker"), "runtime", RUNTIMES)
    driver = _version(table["driver"], place.at("driver")) if "driver" in table else None
    model = place.at("gpu").text(table["gpu"]).strip() if "gpu" in table else None
    nodes = _host_names(table["nodes"], place.at("nodes")) if "nodes" in table else None
    return Host(
        name=name,
        model=model,
        driver=driver,
        runtime=runtime,
        source=f"{place.file}: {place.key}",
        nodes=nodes,
    )


def _host_names(value: object, place: KeyLocation) -> str:
    glob = place.text(value).strip()
    if re.search(r"[\s,]", glob):
        raise place.error(f'expected one glob of host names, such as "gpu*", and not "{glob}"')
    return glob


def _from_spec(spec: str) -> Host:
    place = KeyLocation("--host", spec)
    pairs = [_pair(part) for part in re.split(r"[,;]|\s(?=\w+\s*=)", spec) if part.strip()]
    table: dict[str, object] = dict(pairs)
    if len(table) != len(pairs) or not pairs:
        raise place.error("expected gpu=MODEL,driver=VERSION,runtime=NAME, each at most once")
    return _host(spec.strip(), table, place)


def _pair(part: str) -> tuple[str, str]:
    """Without a key it is a model or a driver, as in the CSV of `nvidia-smi --query-gpu=name,driver_version`."""
    key, equals, value = (text.strip().strip("\"'") for text in part.partition("="))
    return (key, value) if equals else ("driver" if _DRIVER.fullmatch(key) else "gpu", key)


def _check_one_gpu(name: str, gpu: Gpu, known: Sequence[Gpu], place: KeyLocation) -> None:
    """Refuse a name that holds anything but one GPU, since the rest would be dropped."""
    rest = unexplained_words(name, gpu, known)
    if not rest:
        return

    other = find_gpu(" ".join(rest), known)
    if other is not None and other.model != other.arch:
        raise place.error(
            f'"{name}" names two GPUs, {gpu.model} and {other.model}; declare a host for each'
        )

    raise place.error(
        f'"{name}" holds more than a GPU, and "{" ".join(rest)}" is not understood. Write the model alone, '
        f'"{gpu.model}", and give a driver or a runtime its own key, as in gpu=A100,driver=550.54.15'
    )


def _resolve(host: Host, known: Sequence[Gpu]) -> Host:
    if host.model is None:
        return host
    gpu = find_gpu(host.model, known)
    place = KeyLocation(*host.source.split(": ", 1))
    if gpu is None:
        models = {" ".join(model_words(each.model)): each.model for each in known}
        near = [name for name in models if {*model_words(host.model)} <= {*name.split()}][:6]
        near = near or difflib.get_close_matches(
            " ".join(model_words(host.model)), models, n=4, cutoff=0.3
        )
        nearest = f"the nearest are {', '.join(models[name] for name in near)}. " if near else ""
        raise place.error(
            f'unknown GPU "{host.model}"; {nearest}Any GPU can be given as sm_NN (sm_90) or gfxNNN (gfx942), '
            "or added under [vendor.gpus]"
        )
    _check_one_gpu(host.model, gpu, known, place)
    if host.driver and gpu.stack != replace(host, gpu=None).stack:
        example = "550.54.15" if gpu.stack == "cuda" else "6.4"
        raise place.error(
            f'driver "{host.driver}" is not one for {gpu.model}; write it as {example}'
        )
    return replace(host, gpu=gpu)


def _version(value: object, place: KeyLocation) -> str:
    text = re.sub("^[rRvV]", "", place.text(value).strip())
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}", text) or not numbers(text):
        raise place.error(f'expected one version, such as "550.54.15", and not "{text}"')
    return text
