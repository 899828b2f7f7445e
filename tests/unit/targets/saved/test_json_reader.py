"""Saved facts are read in parts, which gives what the json module gives, and stops at limits."""

import json
import math
import os
import random
import threading

import pytest

from envcheck.errors import TargetError
from envcheck.targets import pipes
from envcheck.targets.saved import json_reader as saved_json
from envcheck.targets.saved import target as saved
from envcheck.targets.schemes import open_target
from tests.support import fleet

SAMPLE = {
    "schema": 12345.5e-3,
    "targets": [{"a": ['x"\\', "é\n🚀", -1, None]}, [], 1234567890123456789012, "long " * 20, True],
    "findings": [],
    "other": [{"targets": [False]}],
}


def load(path):
    members = {}
    unchanged = saved_json.LongList(lambda item, index: item, limit=100)
    with path.open("rb") as file:
        saved_json.load(file, {"targets": unchanged, "findings": unchanged}, members)
    return members


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_result_is_the_same_wherever_the_text_is_split(tmp_path, monkeypatch, encoding):
    for indent in (None, 1):
        (tmp_path / "a").write_text(json.dumps(SAMPLE, indent=indent, ensure_ascii=False), encoding)
        for chunk in range(1, 40):
            monkeypatch.setattr(saved_json, "_CHUNK_SIZE", chunk)
            assert load(tmp_path / "a") == SAMPLE


def test_damage_is_found_in_the_line_where_the_json_module_finds_it(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_json, "_CHUNK_SIZE", 7)
    text, chance = json.dumps(SAMPLE, indent=1), random.Random(0)
    for _ in range(300):
        at = chance.randrange(1, len(text))
        changed = text[:at] + chance.choice(["", "x" + text[at:], text[at + 1 :]])
        (tmp_path / "a").write_text(changed)
        try:
            expected = json.loads(changed)
        except json.JSONDecodeError as error:
            expected = f"line {error.lineno}, column {error.colno} "

        if isinstance(expected, dict):
            assert load(tmp_path / "a") == expected
        else:
            with pytest.raises(saved_json.InvalidJson, match=expected):
                load(tmp_path / "a")


@pytest.fixture(scope="module")
def three_nodes(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "nodes.json"
    fleet.as_one_file(path, {number: fleet.node(number) for number in range(3)})
    return path


@pytest.mark.parametrize(
    ("module", "limit", "value", "words"),
    [
        (saved_json, "MAX_VALUES", 1000, "it exceeds the limit of 1,000 values"),
        (
            saved_json,
            "MAX_PART_VALUES",
            100,
            r"targets\[0\] exceeds the limit of 64 MiB or 100 values",
        ),
        (saved_json, "MAX_PART_LENGTH", 1000, r"targets\[0\] exceeds the limit"),
        (saved_json, "MAX_STRING_LENGTH", 20, "has a string that exceeds the limit"),
        (saved, "MAX_TARGETS", 2, "the limit of 2 targets"),
    ],
)
def test_each_limit_is_named(three_nodes, monkeypatch, module, limit, value, words):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(TargetError, match=words):
        open_target(str(three_nodes))


def test_the_limits_of_one_target_are_not_those_of_the_fleet(three_nodes, monkeypatch):
    monkeypatch.setattr(saved_json, "_CHUNK_SIZE", 100)
    monkeypatch.setattr(saved_json, "MAX_PART_LENGTH", three_nodes.stat().st_size // 2)
    with open_target(str(three_nodes)).members() as members:
        assert len(members) == 3


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_figure_that_is_no_number_is_refused(tmp_path, value):
    facts = json.loads(fleet.STORED.read_text())["targets"][0]["facts"]
    facts["figures"][0]["value"] = value
    (tmp_path / "a.json").write_text(json.dumps(facts))
    with pytest.raises(TargetError, match="figures has a value that is not a number"):
        open_target(str(tmp_path / "a.json"))


def test_a_pipe_of_facts_is_not_copied_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pipes, "CHUNK_SIZE", 512)
    monkeypatch.setattr(pipes, "MAX_BYTES", 1024)
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(
        target=(tmp_path / "pipe").write_text, args=["[" + "0," * 1000], daemon=True
    ).start()
    with pytest.raises(TargetError, match=r"limit of .* for saved facts"):
        open_target(str(tmp_path / "pipe"))
