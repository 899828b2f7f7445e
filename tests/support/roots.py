"""A real Debian root to plant faults in, and what envcheck makes of it."""

import atexit
import functools
import hashlib
import shutil
import subprocess
import tempfile

from envcheck.core.findings import Outcome
from envcheck.report.text import format_finding
from envcheck.rules.coverage.unchecked import NOTHING_CHECKED
from envcheck.rules.target_error import TARGET_ERROR
from envcheck.run.options import Options
from envcheck.run.pipeline import validate
from tests.support.files import Files
from tests.support.images import base_tar, cached, run
from tests.support.needs import need, need_tool, works

SITES = {
    "bookworm": "/usr/local/lib/python3.11/dist-packages",
    "trixie": "/usr/local/lib/python3.13/dist-packages",
    "py37": "/opt/conda/lib/python3.7/site-packages",
    "nopython": "/opt",
}
QUIET = (Outcome.PASS, Outcome.SKIP)
# Each test links its own copy of the tree, so what no test reads is left out: over half the files.
UNUSED = (
    "./dev/*",
    "./usr/share/[dlmz]*",
    "./usr/share/bash-completion",
    "./usr/share/perl*",
    "./usr/lib/*/perl*",
    "./usr/lib/*/gconv",
    "./usr/lib/python3*/test",
    "./var/lib/dpkg/info/*.md5sums",
    "./var/lib/dpkg/info/*inst",
    "./var/lib/dpkg/info/*rm",
    "*/terminfo",
    "opt/conda/share/man",
    "opt/conda/lib/t[ck]*",
    "opt/conda/lib/python3*/idlelib",
    "opt/conda/lib/python3*/test",
)
_UNUSED_KEY = hashlib.sha256(repr(UNUSED).encode()).hexdigest()[:8]


class Root(Files):
    def __init__(self, folder, base="bookworm"):
        super().__init__(folder / "root", SITES[base])
        self.env = {}
        tar = base_tar(base)
        unpacked = cached(f"{tar.stem}-root-{_UNUSED_KEY}", lambda path: _unpack(tar, path))
        if subprocess.run(["cp", "-al", unpacked, self.folder], capture_output=True).returncode:
            shutil.rmtree(self.folder, ignore_errors=True)
            run("cp", "-al", _copy_to_temporary_directory(unpacked), self.folder)

    def ldconfig(self):
        need_sandbox()
        self.at("/var/cache/ldconfig/aux-cache").unlink(missing_ok=True)
        run("bwrap", "--bind", self.folder, "/", "/sbin/ldconfig")

    def judge(self, matrix="", tier="static", **options):
        """`matrix` is TOML, without its first line."""
        if tier != "static":
            need_sandbox()
        path = self.folder.with_name("matrix.toml")
        path.write_text(f"schema = 1\n{matrix}")
        options = Options(matrix=[str(path)], tier=tier, env=self.env, **options)
        report = validate([str(self.folder)], options, options.load_matrix(), lambda step: None)
        return Verdict(report)


class Verdict:
    def __init__(self, report):
        self.report = report
        self.facts = report.targets[0].facts
        # Most tests plant one fault in a bare root. That nothing else was there to check is kept
        # apart.
        unwell = [found for found in report.findings if found.outcome not in QUIET]
        self.unchecked = [found for found in unwell if found.rule == NOTHING_CHECKED.name]
        self.complaints = [found for found in unwell if found.rule != NOTHING_CHECKED.name]
        names = [(found.target, found.rule, found.subject, found.host) for found in report.findings]
        assert len(set(names)) == len(names), "JUnit readers drop cases that share a name"
        assert all(found.fix for found in self.complaints if found.rule != TARGET_ERROR.name)

    def __repr__(self):
        return "\n".join(
            f"{f.outcome.value} {f.rule} {f.subject}: {format_finding(f)}"
            for f in self.report.ordered_findings()
        )

    def is_clean(self):
        assert not self.complaints, self
        assert self.report.exit_status == 0

    def only(self, outcome, rule, subject, *words):
        """One cause gives one finding, which names all of these."""
        assert [(f.outcome.value, f.rule, f.subject) for f in self.complaints] == [
            (outcome, rule, subject)
        ], self
        assert self.report.exit_status == int(self.complaints[0].blocks())
        return self.has(outcome, rule, subject, *words)

    def has(self, outcome, rule, subject, *words):
        found = [
            f
            for f in self.report.findings
            if (f.outcome.value, f.rule, f.subject) == (outcome, rule, subject)
        ]
        assert found, self
        assert [word for word in words if word not in format_finding(found[0])] == [], self
        return found[0]

    def hosts(self):
        """What is not well on each host, as outcome and rule."""
        (target,) = self.report.targets
        return {
            host: [f"{f.outcome.value} {f.rule}" for f in self.complaints if f.host == host]
            for host in target.hosts
        }

    def entry(self, name):
        return next(entry for entry in self.facts.entry_points if entry.name == name)


def need_sandbox():
    need_tool("bwrap", "bubblewrap")
    need(
        works("bwrap", "--ro-bind", "/", "/", "--unshare-all", "true"),
        "needs a bubblewrap that may make namespaces",
    )


@functools.cache
def _copy_to_temporary_directory(unpacked):
    """Hard links do not cross file systems, and a whole copy for each test would fill a tmpfs."""
    directory = tempfile.mkdtemp(prefix="envcheck-tests-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    run("cp", "-a", unpacked, f"{directory}/root")
    return f"{directory}/root"


def _unpack(tar, path):
    path.mkdir()
    excluded = [f"--exclude={pattern}" for pattern in UNUSED]
    run("tar", "--extract", "--file", tar, "--directory", path, *excluded)
