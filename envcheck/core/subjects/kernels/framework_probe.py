"""Makes one framework compute on its first GPU, in the job's own Python, and checks the values.

Run with `-c` and a JSON request as its argument: framework, code, and device (gpu, or cpu to test this script). It
answers in lines of JSON, and names each operation before it starts.

The code defines a class `Compute(module, gpu)` with these methods:

- `start()` returns why the framework stays on the CPU, or nothing.
- `put(values)` makes a float32 tensor of nested lists, and `get(tensor)` does the reverse.
- `convolve(image, filters)` takes NCHW and OIHW. It is None if the framework has no convolution.
- `on_gpu(tensor)` tells where a result is.
"""

from __future__ import annotations

import sys

# The job's working directory is first on sys.path, and must not supply this script's own imports.
_JOB_PATH = list(sys.path)
sys.path[:] = [entry for entry in _JOB_PATH if entry]

import importlib  # noqa: E402
import itertools  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import time  # noqa: E402
from typing import Any  # noqa: E402

# The inputs are small whole numbers, which TF32 and bfloat16 hold exactly. Only FFT and Winograd convolutions
# round. Winograd's 4x4 tiles in TF32 are off by up to 0.6 here, where the values reach 121.
TOLERANCE, CONVOLUTION_TOLERANCE = 0.25, 2.5
CHANNELS, SIDE, WINDOW = 8, 8, 3


class OnCpu(Exception):
    pass


def say(**answer: object) -> None:
    data = b"\0\n" + json.dumps(answer).encode() + b"\n"  # the NUL is a beat for `pace`
    while data:
        data = data[os.write(int(os.environ["ENVCHECK_ANSWER_FD"]), data) :]


def filled(seed: int, *shape: int) -> Any:
    """Nested lists of whole numbers from -3 to 3, without a symmetry that would hide a transposition."""
    if not shape:
        return float(pow(seed, 3, 1009) % 7 - 3)
    return [filled(seed * shape[0] + index, *shape[1:]) for index in range(shape[0])]


def flat(values: Any) -> list[float]:
    return (
        [value for part in values for value in flat(part)] if isinstance(values, list) else [values]
    )


def operations(framework: Any) -> Any:
    """The name, function, inputs and expected values of each: the framework's own kernels, BLAS, then cuDNN."""
    left, right = filled(1, 16, 32), filled(2, 32, 24)
    yield "elementwise kernel", lambda x: x * x + x, [left], [x * x + x for x in flat(left)]
    product = [sum(row[k] * right[k][j] for k in range(32)) for row in left for j in range(24)]
    yield "matrix product", lambda a, b: a @ b, [left, right], product
    if framework.convolve:
        image, filters = (
            filled(3, CHANNELS, SIDE, SIDE),
            filled(4, CHANNELS, CHANNELS, WINDOW, WINDOW),
        )
        taps = list(itertools.product(range(CHANNELS), range(WINDOW), range(WINDOW)))
        places = itertools.product(filters, range(SIDE - WINDOW + 1), range(SIDE - WINDOW + 1))
        convolved = [
            sum(image[c][y + i][x + j] * each[c][i][j] for c, i, j in taps) for each, y, x in places
        ]
        yield "convolution", framework.convolve, [[image], filters], convolved


def difference(operation: str, found: list[float], expected: list[float]) -> str:
    if len(found) != len(expected):
        return f"it has {len(found)} values, not {len(expected)}"
    tolerance = CONVOLUTION_TOLERANCE if operation == "convolution" else TOLERANCE
    wrong = [
        index for index, value in enumerate(found) if not abs(value - expected[index]) <= tolerance
    ]
    if not wrong:
        return ""
    return f"value {wrong[0]} is {found[wrong[0]]:g}, not {expected[wrong[0]]:g} ({len(wrong)} of {len(found)} differ)"


def run(name: str, code: str, gpu: bool) -> bool:
    """Return whether all values are right."""
    say(step="the import")
    module = importlib.import_module(name)
    say(step="the start")
    definitions: Any = {"Any": Any, "importlib": importlib, "time": time}
    exec(code, definitions)
    framework = definitions["Compute"](module, gpu)
    why_on_cpu = framework.start()
    if why_on_cpu:
        raise OnCpu(why_on_cpu)

    checked = []
    for operation, function, inputs, expected in operations(framework):
        say(step=f"the {operation}")
        result = function(*map(framework.put, inputs))
        if gpu and not framework.on_gpu(result):
            raise OnCpu(f"the {operation} ran there")
        wrong = difference(operation, flat(framework.get(result)), expected)
        if wrong:
            say(result="wrong", detail=wrong)
            return False
        checked.append(operation)
        say(checked=checked)
    say(result="ok", step="exit")
    return True


def main() -> None:
    request = json.loads(sys.argv.pop())
    sys.path[:] = _JOB_PATH
    try:
        if run(request["framework"], request["code"], request["device"] == "gpu"):
            return  # the libraries' exit handlers run, as they do in a job
    except OnCpu as error:
        say(result="cpu", detail=str(error))
    except Exception as error:
        say(result="error", detail=f"{type(error).__name__}: {error}")
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
