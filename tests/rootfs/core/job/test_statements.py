"""At tier exec, the application's import statements are tried as it would run them."""

import pytest

from tests.support.roots import Root

JOB = '[job]\ncommand = "python3 /app/main.py"'


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    root.package("models", source="Encoder = 1\n")
    root.package("plots")
    return root


def judge(root, source):
    root.write("/app/main.py", source)
    return root.judge(JOB, tier="exec")


@pytest.mark.integration
@pytest.mark.parametrize("others", ["", "import plots\n"])
def test_a_name_that_a_package_lacks(root, others):
    judge(root, f"{others}from models import Encoder").is_clean()

    verdict = judge(root, f"{others}from models import Encoder, Decoder")
    verdict.only("fail", "job-start", "models.Decoder", "cannot import name", "/app/main.py:")


def test_a_name_that_the_standard_library_has_dropped(root):
    judge(root, "from collections.abc import Mapping").is_clean()
    judge(root, "from collections import Mapping").only("fail", "job-start", "collections.Mapping")


def test_any_number_of_submodules_is_tried(root):
    for number in range(8):
        root.write(f"models/m{number}.py")
    source = "".join(f"import models.m{number}\n" for number in range(8))
    judge(root, source).is_clean()

    root.write("models/m7.py", "import gone")
    judge(root, source).only("fail", "job-start", "models.m7", "No module named 'gone'")


def test_a_failed_submodule_is_reported_once(root):
    root.write("models/vision.py", "import gone")
    judge(root, "from models import vision").only("fail", "python-import", "models.vision")


@pytest.mark.parametrize(
    "source",
    [
        "import os\nif os.path.exists('/dev/nvidia0'):\n    from ._gpu import Kernel\n",
        "import ctypes\ndef __getattr__(name):\n    return getattr(_Lazy(), name)\n"
        "class _Lazy:\n    Kernel = property(lambda self: ctypes.CDLL('libcuda.so.1'))\n",
        "import os\ndef __getattr__(name):\n  return os.abort() if name == 'Kernel' else os.gone",
    ],
)
def test_a_name_that_may_need_a_gpu_is_not_checked(root, source):
    root.package("models", source=source)
    verdict = judge(root, "from models import Kernel")
    verdict.is_clean()
    verdict.has("skip", "job-start", "job", "from models import Kernel")


@pytest.mark.integration
@pytest.mark.parametrize(
    "setting",
    [
        "os.environ['NETS_BACKEND'] = 'plots'",
        "os.environ.setdefault('NETS_BACKEND', 'plots')",
        "os.environ.update({'NETS_BACKEND': 'plots'})",
        "os.environ['NETS_BACKEND'] = input()",
    ],
)
def test_a_variable_that_the_application_sets_first(root, setting):
    root.package("nets", source="import os\n__import__(os.environ.get('NETS_BACKEND', 'gone'))")
    judge(root, f"import os\n{setting}\nimport nets").is_clean()
    judge(root, f"import os\nimport nets\n{setting}").only("fail", "python-import", "nets")


def test_a_secret_that_the_application_sets_is_not_used(root):
    root.package("hub", source="import os\nraise ValueError(os.environ.get('HF_TOKEN'))")
    verdict = judge(root, "import os\nos.environ['HF_TOKEN'] = 'hush-1234-hush'\nimport hub")
    verdict.only("fail", "python-import", "hub", "ValueError: None")


@pytest.mark.parametrize(
    ("patch", "source"),
    [
        ("sys.modules['sqlite3'] = plots", "raise RuntimeError('This sqlite3 is too old')"),
        ("sys.modules['plots.legacy'] = plots", "import plots.legacy"),
        ("plots.draw = print", "from plots import draw"),
        ("setattr(plots, 'draw', print)", "from plots import draw"),
    ],
)
def test_an_import_that_the_application_repairs_does_not_fail(root, patch, source):
    root.package("old", source=source)
    verdict = judge(root, f"import sys, plots\n{patch}\nimport old")
    verdict.has("unknown", "python-import", "old")
    assert verdict.report.exit_status == 0

    judge(root, "import sys, plots\nplots.name = plots.module = 1\nimport old").has(
        "fail", "python-import", "old"
    )


def test_statements_keep_their_order(root):
    root.write("models/experimental.py", "import models.impute\nmodels.impute.Imputer = 1")
    root.write("models/impute.py")
    first = "import models.impute\n"
    judge(root, first + "import models.experimental\nfrom models.impute import Imputer").is_clean()
    judge(root, first + "from models.impute import Imputer").has(
        "fail", "job-start", "models.impute.Imputer"
    )


@pytest.mark.parametrize(
    "source",
    [
        "class Moved(ImportError): pass\ndef __getattr__(name):\n"
        "    raise Moved() if name == 'Settings' else AttributeError()",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .all import *\n",
    ],
)
def test_a_name_that_no_gpu_would_bring_back(root, source):
    root.package("models", source=source)
    judge(root, "from models import Settings").only("fail", "job-start", "models.Settings")


def test_a_cache_of_unknown_place_excuses_nothing(root):
    root.package("nets", source="import gone")
    verdict = judge(root, "import os\nos.environ['NETS_CACHE'] = input()\nimport nets")
    verdict.only("fail", "python-import", "nets")


def test_a_variable_applies_from_where_it_is_set(root):
    root.package("plots", source="import os\nassert 'MODE' not in os.environ")
    root.package("models", source="import os\nassert os.environ['MODE'] == 'a'")
    settings = "os.environ['MODE'] = 'a'\nos.environ.setdefault('MODE', 'b')"
    judge(root, f"import os, plots\n{settings}\nimport models").is_clean()


class TestTheJobsPath:
    def test_a_package_does_not_get_to_run_the_application(self, root):
        root.package("web", source="import site_settings")
        root.write("/app/site_settings.py", "raise SystemExit('hush-1234')")

        verdict = judge(root, "import web")
        verdict.only("unknown", "python-import", "web", "does not run", "site_settings")
        assert verdict.report.exit_status == 0

    def test_only_a_module_on_that_path_hides_another(self, root):
        root.package("models", source="from secrets import token_hex")
        root.write("/app/secrets.py", "KEY = 1")
        root.write("/app/scripts/train.py", "import models")
        root.judge('[job]\ncommand = "cd /app && python3 scripts/train.py"', tier="exec").is_clean()

        verdict = judge(root, "import models")
        verdict.only("fail", "python-import", "models", "token_hex", "Rename /app/secrets.py")

    @pytest.mark.parametrize("tier", ["static", "exec"])
    def test_a_requirement_may_be_vendored(self, root, tier):
        root.package("dates", source="import six", requires=["six"])
        root.write("/app/main.py", "import sys\nsys.path.insert(0, '/app/vendor')\nimport dates")
        root.write("/app/vendor/other.py")
        assert root.judge(JOB, tier=tier).report.exit_status == 1

        root.write("/app/vendor/six.py")
        assert root.judge(JOB, tier=tier).report.exit_status == 0
