"""The tolerance of a framework's own kernels."""

import struct

from envcheck.core.frameworks.torch import Compute
from envcheck.core.subjects.kernels import framework_probe


def in_tf32(value):
    (bits,) = struct.unpack("I", struct.pack("f", value))
    return struct.unpack("f", struct.pack("I", bits & ~0x1FFF))[0]


def winograd(image, filters):
    """A convolution in tiles of 4x4, whose products are those of tensor cores."""
    points = (0, 1, -1, 2, -2)
    of_data = [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
    ]
    of_data += [[0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]]
    of_filter = [
        [1 / d, p / d, p * p / d] for p, d in zip(points, (4, -6, -6, 24, 24), strict=True)
    ] + [[0, 0, 1]]
    of_result = [[*(point**power for point in points), power == 3] for power in range(4)]

    def turned(by, tile):
        cells = [(i, j, value) for i, row in enumerate(tile) for j, value in enumerate(row)]
        return [
            [sum(left[i] * value * right[j] for i, j, value in cells) for right in by]
            for left in by
        ]

    tiles = {
        (y, x): [turned(of_data, [r[x : x + 6] for r in c[y : y + 6]]) for c in image]
        for y in (0, 4)
        for x in (0, 4)
    }
    for each in filters:
        taps, done = [turned(of_filter, channel) for channel in each], {}
        for at, tile in tiles.items():
            pairs = list(zip(taps, tile, strict=True))
            summed = [
                [sum(in_tf32(u[i][j]) * v[i][j] for u, v in pairs) for j in range(6)]
                for i in range(6)
            ]
            done[at] = turned(of_result, summed)
        yield from (done[y // 4 * 4, x // 4 * 4][y % 4][x % 4] for y in range(6) for x in range(6))


def test_a_convolution_may_round_as_tensor_cores_do():
    *_, (name, _, ([image], filters), expected) = framework_probe.make_operations(Compute)
    found = list(winograd(image, filters))
    assert framework_probe.describe_difference(name, found, expected) == ""
    assert framework_probe.describe_difference("matrix product", found, expected)
    assert framework_probe.describe_difference(
        name, [found[0] + 3, *found[1:]], expected
    ).startswith("value 0 ")
