"""The job from end to end: stated by an option or a matrix, or in a runscript, and in reports."""

import json

import pytest

from envcheck.cli.main import main
from envcheck.matrix import load
from tests.support.apptainer import judge, sandbox
from tests.support.roots import Root

SECRET = "hush-1234-hush"


@pytest.fixture
def root(tmp_path):
    """A root whose /app/train.py imports `imaging`, which needs libGL."""
    root = Root(tmp_path)
    root.library("/usr/lib/libGL.so.1", ["draw"])
    root.extension("imaging/_C.abi3.so", needs={"libGL.so.1": ["draw"]})
    root.package("imaging", source="from . import _C")
    root.write("/app/train.py", "import imaging, os\nos.abort()\n")
    return root


def test_what_the_job_imports_must_load(root):
    matrix = '[job]\ncommand = "cd /app && python3 train.py"'
    root.judge(matrix, tier="exec").has("pass", "python-import", "imaging", "works")

    root.at("/usr/lib/libGL.so.1").unlink()
    root.judge().is_clean()
    root.judge(matrix).only("fail", "library-missing", "libGL.so.1")
    root.judge(matrix, command="bash").is_clean()


def test_every_report_names_the_job_and_no_secret(root, tmp_path, capsys):
    command = f"python3 /app/train.py --hf-token {SECRET} '<b>'"
    reports = tmp_path / "reports"
    assert (
        main(["validate", str(root.folder), "--command", command, f"--report-dir={reports}"]) == 0
    )
    assert main(["inspect", str(reports / "report.json"), "--command", command]) == 0

    texts = {path.suffix: path.read_text() for path in reports.iterdir()}
    texts["terminal"] = capsys.readouterr().out
    assert [name for name, text in texts.items() if "/app/train.py" not in text] == []
    assert [name for name, text in texts.items() if SECRET in text] == []
    assert "&lt;b&gt;" in texts[".html"]
    assert json.loads(texts[".json"])["targets"][0]["facts"]["job"]["imports"] == ["imaging"]

    assert main(["validate", str(reports / "report.json"), "--command", "python3 b.py"]) == 2


def test_init_keeps_the_stated_job(root, tmp_path, capsys):
    options = ["--command", "python3 /app/train.py", "--python", "/usr/bin/python3"]
    assert main(["init", str(root.folder), *options]) == 0
    (tmp_path / "new.toml").write_text(capsys.readouterr().out)

    matrix = load(str(tmp_path / "new.toml"))
    assert (matrix.python, matrix.imports) == ("/usr/bin/python3", ("imaging",))
    assert matrix.job == {"command": ("python3", "/app/train.py")}


@pytest.mark.parametrize(
    "runscript",
    [
        '#!/bin/sh\n\nexec python3 /app/train.py "$@"\n',
        "#!/bin/sh\nOCI_ENTRYPOINT='\"python3\"'\nOCI_CMD='\"/app/train.py\"'\n",
    ],
)
def test_a_runscript_is_followed(root, tmp_path, runscript):
    sandbox(root, "").write("/.singularity.d/runscript", runscript)
    root.at("/usr/lib/libGL.so.1").unlink()

    verdict = judge(root.folder, tmp_path, tier="static")
    verdict.has("fail", "library-missing", "libGL.so.1")
    assert verdict.facts.job.source == "runscript"
