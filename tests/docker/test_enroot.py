"""One root, as a Docker image and as the .sqsh file that enroot would make of it."""

import pytest

from envcheck.core.plan import DOCKER_PATH
from tests.support import stacks
from tests.support.apptainer import judge
from tests.support.enroot import UNCOMPRESSED, as_imported, sqsh
from tests.support.files import Files
from tests.support.roots import Root

HOSTS = ["gpu=A100,driver=550.54.15"]


def describe(verdict):
    """The findings, less their evidence, in which only Docker's history can name a build step."""
    findings = verdict.report.ordered_findings()
    return [(f.rule, f.subject, f.outcome, f.host, f.message) for f in findings]


@pytest.mark.integration
@pytest.mark.parametrize("is_broken", [False, True])
def test_the_static_findings_are_the_same(images, tmp_path, is_broken):
    root = Root(tmp_path)
    layer = Files(tmp_path / "layer", root.site)
    for files in (root, layer):
        stacks.torch(files)
        files.library("/opt/own/libown.so.1", ["own"])
        stacks.nccl(files, "/opt/old/libnccl.so.2", "2.18.1")
        matrix = stacks.needing(files, {"libown.so.1": ["own"]})
        files.write("/app/train.py", "import torch, trainer\n")
        files.write("/start", '#!/bin/sh\nexport NCCL_DEBUG=WARN\nexec "$@"\n')

    config = {
        "env": {
            "PATH": DOCKER_PATH,
            "LD_LIBRARY_PATH": "/opt/old" if is_broken else "/opt/own",
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        },
        "workdir": "/app",
        "entrypoint": ["/start"],
        "cmd": ["python3", "train.py"],
    }
    image = images.derive("bookworm", layer.folder, **config)
    path = sqsh(as_imported(root, **config).folder, tmp_path / "train.sqsh", *UNCOMPRESSED)

    in_docker, as_file, unpacked = (
        judge(target, tmp_path, matrix, tier="static", hosts=HOSTS)
        for target in (image, path, root.folder)
    )
    assert describe(as_file) == describe(in_docker) == describe(unpacked)
    assert as_file.facts.job == in_docker.facts.job

    if is_broken:
        as_file.has("fail", "library-missing", "libown.so.1")
        as_file.has("fail", "library-shadowed", "libnccl.so.2")
    else:
        as_file.is_clean()
