"""Makes one framework compute on its first GPU, in the job's own Python, and checks the values.

Run it with `-c`, and with a JSON request as its argument: framework, code, and device (gpu, or cpu
to test this script). It answers in lines of JSON, and reports each operation before it starts.

The code defines a class `Compute(module, gpu)` with these methods:

- `start()` returns why the framework stays on the CPU, or "".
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
from typing import Any, Iterator  # noqa: E402

# The inputs are small whole numbers, which TF32 and bfloat16 hold exactly. Only FFT and Winograd
# convolutions round. Winograd's 4x4 tiles in TF32 are off by up to 0.6 here, where the values
# reach 121.
TOLERANCE = 0.25
CONVOLUTION_TOLERANCE = 2.5

CHANNELS = 8
IMAGE_SIDE = 8
FILTER_SIDE = 3

HEARTBEAT = b"\0\n"  # the parent's HangDetector counts the NULs


class OnCpu(Exception):
    """The framework did not use the GPU."""


def say(**answer: object) -> None:
    descriptor = int(os.environ["ENVCHECK_ANSWER_FD"])
    data = HEARTBEAT + json.dumps(answer).encode() + b"\n"
    while data:
        written = os.write(descriptor, data)
        data = data[written:]


def make_values(seed: int, shape: tuple[int, ...]) -> Any:
    """Return nested lists of whole numbers from -3 to 3.

    They have no symmetry that would hide a transposition.
    """
    if not shape:
        return float(pow(seed, 3, 1009) % 7 - 3)
    return [make_values(seed * shape[0] + index, shape[1:]) for index in range(shape[0])]


def flatten(values: Any) -> list[float]:
    if not isinstance(values, list):
        return [values]

    flat = []
    for part in values:
        flat += flatten(part)
    return flat


def multiply_matrices(left: Any, right: Any) -> list[float]:
    """Return the flattened product of two matrices."""
    product = []
    for row in left:
        for column in zip(*right):
            product.append(sum(a * b for a, b in zip(row, column)))
    return product


def convolve(image: Any, filters: Any) -> list[float]:
    """Return the flattened convolution of one image, without padding."""
    taps = list(itertools.product(range(CHANNELS), range(FILTER_SIDE), range(FILTER_SIDE)))
    offsets = range(IMAGE_SIDE - FILTER_SIDE + 1)

    result = []
    for weights, y, x in itertools.product(filters, offsets, offsets):
        result.append(sum(image[c][y + i][x + j] * weights[c][i][j] for c, i, j in taps))
    return result


def make_operations(framework: Any) -> Iterator[tuple[str, Any, list[Any], list[float]]]:
    """Yield the name, the function, the inputs and the expected values of each operation.

    They test the framework's own kernels, then BLAS, and then cuDNN.
    """
    left = make_values(seed=1, shape=(16, 32))
    expected = [x * x + x for x in flatten(left)]
    yield "elementwise kernel", lambda x: x * x + x, [left], expected

    right = make_values(seed=2, shape=(32, 24))
    yield "matrix product", lambda a, b: a @ b, [left, right], multiply_matrices(left, right)

    if framework.convolve:
        image = make_values(seed=3, shape=(CHANNELS, IMAGE_SIDE, IMAGE_SIDE))
        filters = make_values(seed=4, shape=(CHANNELS, CHANNELS, FILTER_SIDE, FILTER_SIDE))
        yield "convolution", framework.convolve, [[image], filters], convolve(image, filters)


def describe_difference(operation: str, actual: list[float], expected: list[float]) -> str:
    """Return how an operation's values differ from the expected ones, or "" if they agree."""
    if len(actual) != len(expected):
        return f"it has {len(actual)} values, not {len(expected)}"

    tolerance = CONVOLUTION_TOLERANCE if operation == "convolution" else TOLERANCE
    wrong = []
    for index, value in enumerate(actual):
        if not abs(value - expected[index]) <= tolerance:  # written so that NaN is wrong
            wrong.append(index)
    if not wrong:
        return ""

    first = wrong[0]
    return (
        f"value {first} is {actual[first]:g}, not {expected[first]:g} "
        f"({len(wrong)} of {len(actual)} differ)"
    )


def start_framework(name: str, code: str, use_gpu: bool) -> Any:
    """Import a framework, and return an instance of the class `Compute` that the code defines."""
    say(step="the import")
    module = importlib.import_module(name)

    say(step="the start")
    namespace: Any = {"Any": Any, "importlib": importlib, "time": time}
    exec(code, namespace)
    framework = namespace["Compute"](module, use_gpu)

    why_on_cpu = framework.start()
    if why_on_cpu:
        raise OnCpu(why_on_cpu)
    return framework


def check_operations(framework: Any, use_gpu: bool) -> bool:
    """Run each operation, and return whether all values are right."""
    checked = []
    for operation, function, inputs, expected in make_operations(framework):
        say(step=f"the {operation}")
        result = function(*map(framework.put, inputs))
        if use_gpu and not framework.on_gpu(result):
            raise OnCpu(f"the {operation} ran there")

        mismatch = describe_difference(operation, flatten(framework.get(result)), expected)
        if mismatch:
            say(result="wrong", detail=mismatch)
            return False

        checked.append(operation)
        say(checked=checked)

    say(result="ok", step="exit")
    return True


def main() -> None:
    request = json.loads(sys.argv.pop())
    sys.path[:] = _JOB_PATH

    try:
        use_gpu = request["device"] == "gpu"
        framework = start_framework(request["framework"], request["code"], use_gpu)
        if check_operations(framework, use_gpu):
            return  # the libraries' exit handlers run, as they do in a job
    except OnCpu as error:
        say(result="cpu", detail=str(error))
    except Exception as error:
        say(result="error", detail=f"{type(error).__name__}: {error}")

    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
