"""Saved facts, and the verdict on them."""

import json

import pytest

from envcheck.run import pipeline
from envcheck.run.options import Options
from envcheck.targets.base import ignore_progress
from tests.support import fleet
from tests.support.roots import Verdict

MATRIX = fleet.STORED.with_suffix(".toml")


@pytest.fixture
def stored():
    return json.loads(fleet.STORED.read_text())


@pytest.fixture
def judge(tmp_path):
    """`saved` is a JSON value, or a file's bytes."""

    def judge(saved, matrix="", **options):
        (tmp_path / "saved.json").write_bytes(
            saved if isinstance(saved, bytes) else json.dumps(saved).encode()
        )
        (tmp_path / "m.toml").write_text(
            matrix if matrix.startswith("schema") else f"schema = 1\n{matrix}"
        )
        options = Options(matrix=[str(tmp_path / "m.toml")], **options)
        return Verdict(
            pipeline.validate(
                [str(tmp_path / "saved.json")], options, options.load_matrix(), ignore_progress
            )
        )

    return judge
