"""Gives a probe's imports the sys.path and the variables that they have in the job.

It is a part of the probes, and runs in the job's own Python. The application's own modules are
within the job's reach, and are never run.
"""

import sys

# The job's working directory is first on sys.path, and must not supply a probe's own imports.
START_PATH = list(sys.path)
sys.path[:] = [entry for entry in START_PATH if entry]

import os  # noqa: E402
from importlib.machinery import ModuleSpec, PathFinder  # noqa: E402
from typing import Any  # noqa: E402

# The rules look for these words in an error.
NEEDS_APPLICATION = "envcheck does not run the application's module"
HIDES = "which hides an installed module"


class JobSetup:
    """`setup` is what `job_request.describe_setup` returns."""

    def __init__(self, setup: "dict[str, Any]") -> None:
        self._setup = setup

    def apply(self, modules: "list[str]") -> None:
        """Set sys.path for the import of these modules."""
        first, last, guarded = (self._setup[key] for key in ("first", "last", "guarded"))

        # The user has asked for a module of the application, or no job says where that is.
        if not first or any(is_in(name, ["", *guarded]) for name in modules):
            sys.path[:] = [*START_PATH, *first, *last]
            return

        job_path = [*first, *filter(None, START_PATH), *last]
        sys.path[:] = [entry for entry in job_path if entry not in guarded]

        finders: list[Any] = sys.meta_path
        guard = ApplicationGuard(guarded, hiding=[entry for entry in guarded if entry not in last])
        finders.insert(finders.index(PathFinder), guard)

    def set_variables(self, module: str) -> None:
        """Set what the application sets before it imports a module."""
        os.environ.update(self._setup["variables"].get(module, {}))


def is_in(module: str, directories: "list[str]") -> bool:
    spec = PathFinder.find_spec(module.partition(".")[0], directories)
    return spec is not None and spec.has_location


class ApplicationGuard:
    """A finder and loader for the application's modules, should a package import one.

    Such an import is refused. But a module that hides an installed one gets a stand-in, which
    lacks the names that its source lacks. So the package fails just where it would in the job.
    """

    def __init__(self, directories: "list[str]", hiding: "list[str]") -> None:
        self._directories = directories
        self._hiding = hiding  # those that come before the installed packages
        self._stand_ins: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: object = None) -> "ModuleSpec | None":
        if path is not None and name.partition(".")[0] not in self._stand_ins:
            return None

        own = PathFinder.find_spec(name, self._directories if path is None else path)
        if own is None:
            return None

        if path is None and PathFinder.find_spec(name) is not None:
            if not is_in(name, self._hiding):
                return None
            self._stand_ins.add(name)

        guard: Any = self
        spec = ModuleSpec(name, guard, origin=own.origin)
        spec.submodule_search_locations = own.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make an empty module."""

    def exec_module(self, module: Any) -> None:
        refusal = ImportError(f"{NEEDS_APPLICATION} {module.__name__}")
        if module.__name__ not in self._stand_ins:
            raise refusal

        with open(module.__spec__.origin, "rb") as file:
            source = file.read()

        def find_attribute(name: str) -> None:
            may_be_defined = name.encode() in source or b"import *" in source
            if may_be_defined and not name.startswith("__"):
                raise refusal
            raise AttributeError(f"{name} is not in {module.__file__}")

        module.__file__ = f"{module.__spec__.origin}, {HIDES}"
        module.__getattr__ = find_attribute
