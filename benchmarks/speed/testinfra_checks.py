"""What a careful user of testinfra writes for a torch image.

`versions.txt` comes from the healthy one.
"""

from pathlib import Path

LIBRARIES = "/usr/local/lib/python3.11/dist-packages/torch/lib/*.so"
VERSIONS = """import torch, torchvision
print("torch", torch.__version__, "\\ntorchvision", torchvision.__version__)
print("cuda", torch.version.cuda)
print("cudnn", torch.backends.cudnn.version(), "\\nnccl", torch.cuda.nccl.version())"""


def test_imports_and_versions(host):
    done = host.run("python3 -c %s", VERSIONS)
    assert done.succeeded, done.stderr
    changed = set(done.stdout.splitlines()) ^ set(
        Path(__file__).with_name("versions.txt").read_text().splitlines()
    )
    assert not changed, changed


def test_libraries_are_found(host):
    lines = host.check_output(f"ldd {LIBRARIES}").splitlines()
    missing = {line for line in lines if "not found" in line and "libcuda.so" not in line}
    assert not missing, missing
