"""Healthy twins of pinned cases, for the rules whose file has no healthy case.

Each row names a rule and the start of a case's name, then the values that repair the case, by
their place in its JSON.
"""

from typing import NamedTuple

from envcheck.core.health.records import UNLIMITED
from tests.support.pinned import decode_case, read_cases

NO_PROBLEM = {"facts.entry_points.0.problems": []}
HWLOC = "/usr/lib/libhwloc.so.15"
DRIVER_FILE = "facts.nvidia.searches.0.files"


class Twin(NamedTuple):
    rule: str
    case: str
    repairs: dict[str, object]

    def broken(self):
        return decode_case(self.rule, self._read())

    def healthy(self):
        case = self._read()
        for place, value in self.repairs.items():
            _put(case, place, value)

        return decode_case(self.rule, case)

    def _read(self):
        """Return the smallest case whose name fits."""
        cases = [case for case in read_cases(self.rule) if case["case"].startswith(self.case)]
        return min(cases, key=lambda case: len(str(case)))


def _put(document, place, value):
    *parents, last = (int(key) if key.isdigit() else key for key in place.split("."))
    for key in parents:
        document = document[key]

    document[last] = value


TWINS = [
    Twin("apptainer-activation", "fail: an activation", {"facts.apptainer.skipped": []}),
    Twin("apptainer-environment", "unknown: shell", {"facts.apptainer.environment.code": []}),
    Twin(
        "apptainer-host-libraries",
        "warn: nv replaces",
        {"facts.entry_points.1.libraries": []},
    ),
    Twin("apptainer-user-site", "warn: the callers", {"facts.apptainer.user_site": False}),
    Twin("build-stamp", "warn: a stamp alone", {"facts.python.builds.0.stamps.torch": "2.6.0"}),
    Twin(
        "built-against", "fail: a cudnn", {"facts.components.cudnn.installations.0.built_for": "12"}
    ),
    Twin("check", "unknown: what was not gathered", {"facts.checks": [{"name": "new"}]}),
    Twin("driver-baked", "fail: a committed", {DRIVER_FILE: []}),
    Twin(
        "driver-capabilities",
        "fail: driver capabilities",
        {"facts.env.NVIDIA_DRIVER_CAPABILITIES": "compute,utility"},
    ),
    Twin("driver-mismatch", "fail: a compat", {"facts.node.module": "550.54.15"}),
    Twin("driver-stub", "warn: stubs are inert", {DRIVER_FILE: []}),
    Twin("empty-path-element", "warn: warnings", {"facts.env.LD_LIBRARY_PATH": "/x"}),
    Twin("executable-stack", "fail: an executable stack", NO_PROBLEM),
    Twin("gpu-start", "fail: an error at the start", {"facts.kernels.drivers.0": {"gpus": [{}]}}),
    Twin("gpudirect", "warn: the ports", {"facts.node.gpudirect": "nvidia_peermem"}),
    Twin(
        "host-accelerator",
        "unknown: a gpu host",
        {"facts.gaps": [], "facts.env": {"NVIDIA_REQUIRE_CUDA": "cuda>=12.4"}},
    ),
    Twin("host-needs", "skip: an image", {"facts.env": {}}),
    Twin(
        "hwloc-gpu",
        "fail: hwloc sees gpus",
        {
            "facts.components.hwloc.installations": [{"path": HWLOC, "version": "2.9.0"}],
            "facts.mpi.hwloc": [{"path": HWLOC, "backends": {"cuda": {}}}],
        },
    ),
    Twin("ld-cache-stale", "warn: a damaged cache", {"facts.search_path": {}}),
    Twin("library-damaged", "warn: a committed", {"facts.search_path.empty": []}),
    Twin(
        "library-family",
        "warn: nvjitlink",
        {"facts.components.nvjitlink.installations.0.version": "12.4.127"},
    ),
    Twin("library-missing", "fail: a launcher is checked", NO_PROBLEM),
    Twin("library-preload", "warn: a preload", {"facts.search_path.ignored_preloads": {}}),
    Twin("library-shadowed", "fail: rpath beats", NO_PROBLEM),
    Twin("link-dangling", "warn: text from", {"facts.search_path.dangling": {}}),
    Twin("locked-memory", "fail: a real container", {"facts.node.limits.memlock": UNLIMITED}),
    Twin(
        "login-environment",
        "warn: etc environment",
        {"facts.settings.login.LD_LIBRARY_PATH": "/opt/ompi/lib:/opt/rocm/lib"},
    ),
    Twin("matrix-unused", "unknown: a key without effect", {"matrix": ""}),
    Twin("not-inspected", "unknown: input past a limit", NO_PROBLEM),
    Twin(
        "nothing-checked",
        "unknown: directories",
        {
            "facts.entry_points": [
                {"name": "job", "kind": "command", "origin": "declared", "path": "/bin/job"}
            ],
            "matrix": 'commands = ["job"]',
        },
    ),
    Twin("numpy-abi", "fail: the numpy", {"facts.entry_points.0.numpy1": []}),
    Twin("nvlink", "fail: a fabric", {"facts.node.drivers.0.gpus.0.fabric": ""}),
    Twin("other-platforms", "skip: platforms", {"facts.other_platforms": []}),
    Twin(
        "other-python",
        "warn: a framework off path",
        {"facts.python.chosen_by": "PATH", "facts.other_python": None},
    ),
    Twin("package-clobbered", "warn: the right wheel", {"facts.python.clobbers": []}),
    Twin(
        "python-requirement",
        "fail: a requirement that is gone",
        {"facts.python.distributions.0.requires": [], "facts.entry_points.0.lacking": []},
    ),
    Twin(
        "saved-facts",
        "unknown: a package",
        {"facts.entry_points.0.origin": "declared", "facts.asked.imports": ["trainer"]},
    ),
    Twin("symbol-missing", "warn: a function", NO_PROBLEM),
    Twin("symbol-version", "fail: a newer glibc", NO_PROBLEM),
    Twin("tier", "fail: a host without", {"facts": {"tier": "gpu"}}),
    Twin("torch-extension", "fail: an import that swallows", NO_PROBLEM),
    Twin("variable-path", "warn: lib is written", {"facts.settings.misspelt": {}}),
]
