"""What the framework probe uses of torch, in plain Python, as text for a stand-in's `__init__.py`.

DOUBLE_TORCH is `wrong`, `cpu`, `crash`, `exitcrash`, or the message that the convolution raises.
DOUBLE_SEES is what CUDA_VISIBLE_DEVICES must be.
"""

import atexit
import os
from types import SimpleNamespace

FAULT = os.environ.get("DOUBLE_TORCH", "")
float32 = float


class Tensor:
    is_cuda = FAULT != "cpu"

    def __init__(self, values):
        self.values = values

    def __add__(self, other):
        return Tensor(
            [list(map(float.__add__, row, other.values[i])) for i, row in enumerate(self.values)]
        )

    def __mul__(self, other):
        return Tensor(
            [list(map(float.__mul__, row, other.values[i])) for i, row in enumerate(self.values)]
        )

    def __matmul__(self, other):
        columns = [[row[j] for row in other.values] for j in range(len(other.values[0]))]
        product = [
            [sum(map(float.__mul__, row, column)) for column in columns] for row in self.values
        ]
        product[1][2] += float("nan") if FAULT == "wrong" else 0
        return Tensor(product)

    def tolist(self):
        return self.values


def tensor(values, dtype, device):
    return Tensor(values)


def _init():
    assert os.environ["CUDA_VISIBLE_DEVICES"] == os.environ.get("DOUBLE_SEES", "0")


def _conv2d(images, filters):
    if FAULT == "crash":
        os.abort()
    if FAULT == "exitcrash":
        atexit.register(os.abort)
    elif FAULT:
        raise RuntimeError(FAULT)
    (image,) = images.values
    places = range(len(image[0]) - len(filters.values[0][0]) + 1)

    def at(weights, y, x):
        rows = (
            (row, image[c][y + i][x:])
            for c, plane in enumerate(weights)
            for i, row in enumerate(plane)
        )
        return sum(sum(map(float.__mul__, *pair)) for pair in rows)

    return Tensor(
        [[[[at(weights, y, x) for x in places] for y in places] for weights in filters.values]]
    )


cuda = SimpleNamespace(init=_init)
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=_conv2d))
