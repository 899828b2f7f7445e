"""Variants are the files that a package chooses between. A digit does not make one."""

import pytest

from tests.support import stacks


def build(root, path, cuda):
    soname = {11: "libcudart.so.11.0", 12: "libcudart.so.12"}[cuda]
    root.library(path, needs={"libc10.so": [], soname: ["cudaMalloc"]}, soname="unused.so")


def test_a_digit_does_not_make_two_extensions_one(root):
    stacks.torch(root)
    build(root, "ops/conv2d.so", cuda=12)
    build(root, "ops/conv3d.so", cuda=11)
    root.package("ops", source="import torch")
    root.judge().only("fail", "library-missing", "libcudart.so.11.0", "conv3d")


@pytest.mark.parametrize(
    ("fitting", "other", "source"),
    [
        ("libops_cuda124.so", "libops_cuda118.so", ""),
        ("v2/ops.so", "v1/ops.so", ""),
        ("ops12.so", "ops11.so", ""),
        ("libcore5.so", "libcore4.so", "for n in (5, 4):\n    load = f'libcore{n}'"),
        ("core5.so", "core4.so", "name = 'core' + str(5)"),
    ],
)
def test_each_sign_of_a_choice(root, fitting, other, source):
    stacks.torch(root)
    build(root, f"ops/{fitting}", cuda=12)
    build(root, f"ops/{other}", cuda=11)
    root.package("ops", source=f"import torch\n{source}")
    root.judge('imports = ["ops"]').is_clean()

    root.at(f"ops/{fitting}").unlink()
    root.package("ops", source=f"import torch\n{source}")
    root.judge('imports = ["ops"]').only("fail", "library-missing", "libcudart.so.11.0")


def test_a_variable_selects_a_variant(root):
    stacks.torch(root)
    build(root, "bits/libbits_cuda124.so", cuda=12)
    build(root, "bits/libbits_cuda118.so", cuda=11)
    root.package("bits", source="import os, torch\nos.environ.get('BITS_CUDA_VERSION')")

    root.env["OTHER_VERSION"] = "118"
    root.judge().is_clean()

    root.env["BITS_CUDA_VERSION"] = "118"
    root.judge().only("fail", "library-missing", "libcudart.so.11.0", "Remove BITS_CUDA_VERSION")


def test_a_build_for_another_release_of_the_framework_is_not_selected(root):
    stacks.torch(root, exports=[stacks.CHECK_NEW])
    for release in ("24", "25"):
        root.library(f"addon/libaddon_torch{release}.so", needs={"libc10.so": [stacks.GET_TYPE]})
    root.package("addon", source="import torch")
    root.package("server", requires=["addon"])

    root.judge().is_clean()
    root.judge('imports = ["addon"]').only("fail", "torch-extension", "addon")


def test_a_project_with_a_package_for_each_cuda(root):
    stacks.torch(root)
    stacks.needing(root, {"libcudart.so.12": ["cudaMalloc"]}, "transfer_cu12", "import torch")
    stacks.needing(root, {"libcudart.so.13": ["cudaMalloc"]}, "transfer_cu13", "import torch")
    root.package("transfer", requires=["transfer-cu12", "transfer-cu13"])

    root.judge().is_clean()
    root.judge('imports = ["transfer_cu13"]').only("fail", "library-missing", "libcudart.so.13")


def test_the_closest_variant_names_the_cause(root):
    root.library("/usr/lib/libavcodec.so.59", needs={"libx264.so.164": []})
    root.library("/usr/lib/libavutil.so.57")
    root.library("/usr/lib/libcudart.so.12")
    for number, codec, util in ((4, 58, 56), (5, 59, 57), (6, 60, 58)):
        needs = [f"libavcodec.so.{codec}", f"libavutil.so.{util}", "libcudart.so.12"]
        root.library(f"video/libcore{number}.so", needs={name: [] for name in needs})
    root.extension("video/image.abi3.so")
    root.package("video", source="from . import image\nNAME = 'libcore{}'")
    root.judge().only("fail", "library-missing", "libx264.so.164")

    # Many servers require a package for video that most of their jobs never use.
    root.package("server", requires=["video"])
    root.judge().only("warn", "library-missing", "libx264.so.164")
