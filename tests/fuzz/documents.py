"""What users hand over: matrices, hosts and saved facts."""

import json
import re

from envcheck.errors import TargetError, UsageError
from envcheck.matrix import Matrix, load
from envcheck.matrix.hosts import with_hosts
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from envcheck.targets.saved.target import is_saved_facts
from tests.fuzz.harness import as_file, as_text, harness
from tests.support.fleet import STORED

EVERY_KEY = STORED.with_name("every-key.toml")


@harness([EVERY_KEY.read_bytes()], UsageError)
def matrix(data):
    if re.search(rb"(?i)extends", data):
        raise UsageError("it could name any file of this machine")
    with as_file(data) as path:
        assert isinstance(load(path), Matrix)


@harness(
    [
        "gpu=NVIDIA H100 80GB HBM3,driver=535.104.05,runtime=cdi",
        "gfx90a:xnack+",
        "sm_90a,driver=R550",
    ],
    UsageError,
)
def host(data):
    assert len(with_hosts(Matrix(), [as_text(data)]).hosts) == 1


@harness([json.dumps(json.loads(STORED.read_bytes()), separators=(",", ":"))], TargetError)
def saved_facts(data):
    """Read, and then judged by every rule."""
    with as_file(data) as path:
        if not is_saved_facts(path):
            raise TargetError("it would be taken for another kind of target")
        report = validate([path], Options(), Matrix(), lambda step: None)
    for found in report.findings:
        assert "the collector failed" not in found.message
    if report.exit_status == 3:
        raise TargetError(report.findings[0].message)
