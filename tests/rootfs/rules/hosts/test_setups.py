"""A host's user, file system, variables and waivers, against a real root directory."""

import json
import os

import pytest

from envcheck.targets.folder import bubblewrap
from tests.support import compilers, stacks
from tests.support.apptainer import judge
from tests.support.command import envcheck
from tests.support.enroot import UNCOMPRESSED, as_imported, sqsh
from tests.support.host_setups import (
    EXPECTS_A_LOCKED_CONTAINER,
    LOCKED_HOST,
    STRANGER,
    doubts,
    failures,
    hosts,
)
from tests.support.needs import need_root

IMPORTS = 'imports = ["trainer"]\n'
WITH_LIBRARY = 'env = { LD_LIBRARY_PATH = "/opt/site/lib" }'


@pytest.fixture(autouse=True)
def owners_are_kept():
    need_root()


@pytest.fixture(params=["overlay", "binds"])
def either_sandbox(request, monkeypatch):
    if request.param == "binds":
        monkeypatch.setattr(bubblewrap, "_is_fit_for_overlay", lambda root: False)


def needs_site_library(root):
    root.library("/opt/site/lib/libsite.so.1", ["site_call"])
    stacks.needing(root, {"libsite.so.1": ["site_call"]})


def test_a_variable_helps_only_the_host_that_sets_it(root, tier):
    needs_site_library(root)

    verdict = root.judge(IMPORTS + hosts(plain="", site=WITH_LIBRARY), tier)

    assert failures(verdict) == [("library-missing", "plain")]


def test_the_image_is_not_judged_in_a_way_that_no_host_starts_it(root):
    needs_site_library(root)

    assert failures(root.judge(IMPORTS + hosts(site=WITH_LIBRARY))) == []


def test_what_fails_however_it_is_started_is_one_finding(root):
    stacks.needing(root, {"libabsent.so.1": ["absent_call"]})

    verdict = root.judge(IMPORTS + hosts(plain="", site=WITH_LIBRARY, locked="user = 7"))

    assert failures(verdict) == [("library-missing", None)]


def test_a_variable_can_break_a_host(root):
    stacks.torch(root)
    stacks.nccl(root, "/opt/old/libnccl.so.2", "2.18.3")
    old_first = 'gpu = "A100", env = { LD_LIBRARY_PATH = "/opt/old" }'

    verdict = root.judge(hosts(plain='gpu = "A100"', old=old_first))

    (failure,) = [found for found in verdict.report.findings if found.blocks()]
    assert failure.host == "old"
    assert "with LD_LIBRARY_PATH set" in failure.evidence[-1]


@pytest.mark.parametrize(("user", "is_denied"), [("7:7", True), ("7:0", False), ("root", False)])
def test_permissions_are_those_of_the_hosts_user(root, tier, user, is_denied):
    root.package("trainer")
    root.at("trainer").chmod(0o750)

    verdict = root.judge(IMPORTS + hosts(plain="", other=f'user = "{user}"'), tier)

    assert [host for _, host in failures(verdict)] == (["other"] if is_denied else []), verdict


@pytest.mark.integration
def test_a_squashfs_has_owners_too(root, tier, tmp_path):
    root.package("trainer")
    root.at("trainer").chmod(0o750)
    sqsh(root.folder, tmp_path / "image.sqsh", *UNCOMPRESSED)

    matrix = IMPORTS + hosts(in_group='user = "7:0"', other='user = "7:7"')
    verdict = judge(tmp_path / "image.sqsh", tmp_path, matrix, tier=tier)

    assert [host for _, host in failures(verdict)] == ["other"], verdict


def test_an_import_that_asks_for_the_name_of_a_user_with_no_account(root):
    root.package("trainer", source="import getpass; getpass.getuser()")
    named = f'user = {STRANGER}, env = {{ USER = "job" }}'

    verdict = root.judge(IMPORTS + hosts(nameless=f"user = {STRANGER}", named=named), "exec")

    assert failures(verdict) == [("python-import", "nameless")]


@pytest.mark.integration
@pytest.mark.usefixtures("either_sandbox")
def test_exec_really_runs_as_the_host_does(root):
    root.package("trainer", source=EXPECTS_A_LOCKED_CONTAINER)

    verdict = root.judge(IMPORTS + hosts(plain="", locked=LOCKED_HOST), "exec")

    assert failures(verdict) == [("python-import", "plain")], verdict


@pytest.mark.usefixtures("either_sandbox")
def test_a_user_may_write_to_its_own_home_unless_the_root_is_read_only(root):
    root.package("trainer", source="import os; open(os.path.expanduser('~/.a'), 'w')")
    root.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n")
    root.at("/home/app").mkdir(mode=0o700)
    os.chown(root.at("/home/app"), 1000, 1000)

    matrix = hosts(app='user = "app"', locked='user = "app", read_only = true')
    verdict = root.judge(IMPORTS + matrix, "exec")

    assert failures(verdict) == [("python-import", "locked")], verdict


@pytest.mark.parametrize(
    ("script", "is_refused"),
    [
        ("mkdir -p /var/log/app", True),
        ("echo 1 > /etc/app.conf", True),
        ("touch /run/app.pid", True),
        ("mkdir -p /srv/app/real/a", True),
        ("mkdir -p /tmp/../var/app", True),
        ("mkdir -p /srv/app/cache/a", False),
        ("mkdir -p /tmp/app /dev/shm/app", False),
        ("mkdir -p /var/log; echo > /dev/null", False),
    ],
)
def test_a_write_outside_tmp_is_seen_from_the_files(root, script, is_refused):
    root.write("/srv/app/real/main.py")
    root.link("/srv/app/cache", "../../tmp/cache")
    root.write("/srv/app/start.sh", f"#!/bin/sh\nset -e\n{script}\nexec python3 -c pass\n")

    matrix = hosts(plain="", locked="read_only = true")
    verdict = root.judge(matrix, command="/srv/app/start.sh")

    assert failures(verdict) == ([("job-start", "locked")] if is_refused else []), verdict


def test_a_kernel_cache_must_be_writable(root):
    compilers.triton(root)
    moved = 'read_only = true, env = { TRITON_CACHE_DIR = "/tmp/triton" }'
    matrix = hosts(plain="", locked="read_only = true", homeless="user = 1234", moved=moved)

    verdict = root.judge('imports = ["triton"]\n' + matrix)

    assert failures(verdict) == [("kernel-cache", "homeless"), ("kernel-cache", "locked")]
    assert failures(root.judge(matrix)) == []  # the job may never use it


def test_an_application_may_move_the_kernel_cache_itself(root):
    compilers.triton(root)
    source = "import os\nos.environ['TRITON_CACHE_DIR'] = choose()\nimport triton\n"
    root.write("/srv/main.py", source)

    verdict = root.judge(hosts(locked="read_only = true"), command="python3 /srv/main.py")

    assert failures(verdict) == []


def test_a_root_that_has_lost_its_owners_is_no_pass(root):
    root.package("trainer")
    os.chown(root.at("/etc"), 1000, 1000)

    verdict = root.judge(IMPORTS + hosts(plain="", other="user = 1000"))

    assert failures(verdict) == [("host-setup", "other")]


def test_a_waiver_for_one_host_leaves_the_others_failing(root):
    stacks.needing(root, {"libmounted.so.1": ["mounted_call"]})
    waiver = '[[waive]]\nrule = "library-missing"\nhost = "{}"\nreason = "mounted there"\n'
    matrix = IMPORTS + hosts(east_1="", east_2="", west="")

    assert failures(root.judge(matrix + waiver.format("east_*"))) == [("library-missing", "west")]

    misspelt = root.judge(matrix + waiver.format("eats"))
    assert failures(misspelt) == [("library-missing", None)]
    assert "correct its host" in doubts(misspelt, "waiver-unused")[0].fix


def test_a_host_of_another_cpu_has_that_one_finding(root):
    stacks.torch(root)

    verdict = root.judge(hosts(grace='gpu = "GB200", driver = "470.82.01"', ampere='gpu = "A100"'))

    assert verdict.hosts() == {"grace": ["fail host-cpu"], "ampere": []}


def test_saved_facts_answer_only_for_the_ways_that_they_were_collected_in(root, tmp_path):
    needs_site_library(root)
    secret = 'env = { LD_LIBRARY_PATH = "/opt/site/lib", HF_TOKEN = "correct-horse-battery" }'
    matrix = tmp_path / "fleet.toml"
    matrix.write_text("schema = 1\n" + IMPORTS + hosts(plain="", site=secret))
    saved = tmp_path / "facts.json"
    assert envcheck("inspect", root.folder, "--matrix", matrix, "--json", saved).returncode == 0

    report = tmp_path / "report.json"
    envcheck("validate", saved, "--matrix", matrix, "--host", "user=7", "--json", report)

    findings = json.loads(report.read_text())["findings"]
    complaints = {(f["rule"], f["host"]) for f in findings if f["declared"] and f["host"]}
    assert {("library-missing", "plain"), ("host-setup", "user=7")} <= complaints
    assert ("library-missing", "site") not in complaints
    assert "correct-horse" not in saved.read_text() + report.read_text()


@pytest.mark.parametrize("user", ["nobody-here", "0:no-group"])
def test_a_user_that_the_image_lacks_fails_only_that_host(root, tier, user):
    root.package("trainer")

    verdict = root.judge(IMPORTS + hosts(plain="", other=f'user = "{user}"'), tier)

    assert (verdict.report.exit_status, failures(verdict)) == (1, [("host-setup", "other")])


@pytest.mark.parametrize("is_packed", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_an_enroot_image_has_the_home_of_the_hosts_user(root, tmp_path, is_packed):
    compilers.triton(root)
    as_imported(root)
    root.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n")
    root.at("/home/app").mkdir(parents=True)
    root.at("/home/app").chmod(0o777)  # enroot makes root the owner of every file

    target = root.folder
    if is_packed:
        target = tmp_path / "image.sqsh"
        sqsh(root.folder, target, *UNCOMPRESSED)

    matrix = 'imports = ["triton"]\n' + hosts(plain="", app="user = 1000", homeless="user = 7")
    verdict = judge(target, tmp_path, matrix, tier="static")

    assert failures(verdict) == [("kernel-cache", "homeless")], verdict
