"""Real reports fit the generated schema."""

import json

from envcheck.cli.main import main
from tests.support import mpi, stacks
from tests.support.schemas import REPORT, errors, tables


def test_real_reports_fit_the_schema_and_have_no_field_that_it_lacks(root, tmp_path):
    stacks.torch(root)
    mpi.openmpi(root, "/usr/local", "4.1.4", cuda=True)
    closed = json.loads(json.dumps(REPORT))
    for table in list(tables(closed)):
        table["additionalProperties"] = False
    for command in (
        ["inspect"],
        ["validate", "--host=gpu=B200,driver=470", str(tmp_path / "absent")],
    ):
        path = tmp_path / f"{command[0]}.json"
        main([*command, str(root.folder), "--json", str(path)])
        report = json.loads(path.read_text())
        assert errors(closed, report) == []
    assert set(report) == set(REPORT["properties"])
    assert set(report["targets"][1]) == set(REPORT["properties"]["targets"]["items"]["properties"])
    finding, target = report["findings"][0], {**report["targets"][1], "facts": None}
    for wrong in (
        {"verdict": "fine"},
        {"findings": [{**finding, "outcome": "bad"}]},
        {"findings": [{key: value for key, value in finding.items() if key != "fix"}]},
        {"targets": [{**target, "facts": {"entry_points": [{"name": 3}]}}]},
    ):
        assert errors(REPORT, {**report, "targets": [target], **wrong})
