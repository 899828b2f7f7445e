"""Saved facts as a target."""

import codecs
import json
from dataclasses import replace

from tests.support import stacks
from tests.support.saved import MATRIX
from tests.support.saved import judge as judge
from tests.support.saved import stored as stored


def nameless(report):
    return [replace(found, target="") for found in report.findings]


def test_the_findings_are_those_of_the_time_in_every_form(root, judge, tier):
    stacks.torch(root)
    stacks.nccl(root, "/opt/conda/lib/libnccl.so.2", "2.14.3")
    root.env = {"LD_LIBRARY_PATH": "/opt/conda/lib"}
    then = root.judge(MATRIX.read_text().partition("\n")[2], tier).report
    assert any(found.rule == "library-shadowed" and found.blocks() for found in then.findings)
    data = then.to_json()
    text = json.dumps(data, indent=1).replace("\n", "\r\n")
    inspected = {"schema": 1, "targets": [then.targets[0].to_json()]}
    encoded = [
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    ]
    for saved in (data, inspected, data["targets"][0]["facts"], *encoded):
        assert nameless(judge(saved, MATRIX.read_text()).report) == nameless(then)


def test_a_tier_that_was_named_then_still_counts(root, judge):
    saved = root.judge(tier="gpu").report.to_json()
    judge(saved).only("fail", "gpu-missing", "gpu")
    judge(saved, tier="static").is_clean()


def test_a_package_that_was_only_discovered_is_not_passed_as_declared(root, judge):
    stacks.nccl(root, "/usr/lib/libnccl.so.2", "2.21.5")
    declared = stacks.needing(root, {"libnccl.so.2": []})
    root.extension("trainer/_late.abi3.so", needs={"libgone.so.1": []})
    assert (
        judge(root.judge().report.to_json(), declared)
        .only("unknown", "saved-facts", "import trainer")
        .blocks()
    )
    then = root.judge(declared).report
    assert nameless(judge(then.to_json(), declared).report) == nameless(then)


def test_a_deeper_tier_is_unknown_and_a_shallower_one_hides_nothing(root, stored, judge):
    judge(root.judge().report.to_json(), tier="exec").only(
        "unknown", "tier", "exec", "saved at tier static"
    )
    assert judge(stored, tier="gpu").only("unknown", "gpu-missing", "gpu").blocks()
    judge(stored, MATRIX.read_text(), tier="static").only("fail", "reference", "speed")
