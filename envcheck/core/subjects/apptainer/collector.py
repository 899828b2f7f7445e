"""What a job would meet under `apptainer exec`: another user, another home, and no ENTRYPOINT."""

from __future__ import annotations

import contextlib

from envcheck.core.facts.apptainer import Apptainer, Environment
from envcheck.core.filesystem import Unreadable
from envcheck.core.job.exports import Exports, read_exports
from envcheck.core.plan import Plan
from envcheck.core.python.sys_path import has_user_site
from envcheck.core.redaction import SEARCH_VARIABLES, Redactor
from envcheck.core.subjects.apptainer.access import AccessChecker
from envcheck.core.subjects.apptainer.startup import (
    find_lost_files,
    find_packages_in,
    find_python_on_path,
    find_skipped_scripts,
    names_python_by_path,
)
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.variables import kept_variables

MAX_EXAMPLES = 5


def collect_apptainer(collector: CollectorContext) -> Apptainer | None:
    context = collector.context
    launch = context.launch
    if launch.kind == "node":
        return None

    # The variables as they are before the ENTRYPOINT runs
    env = launch.env if launch.image_env is None else launch.image_env
    access = AccessChecker(collector, env)
    python = find_python_on_path(context, env)

    return Apptainer(
        environment=_read_environment_scripts(collector),
        python=python,
        skipped=find_skipped_scripts(context, env, python),
        lost=find_lost_files(collector, env),
        barriers=access.find_barriers(),
        file_barriers=access.find_file_barriers(),
        unseen=access.unseen,
        damaged=tuple(context.tree.damaged[:MAX_EXAMPLES]),
        user_site=_has_user_site(collector, env),
    )


def _read_environment_scripts(collector: CollectorContext) -> Environment | None:
    """Return how well the scripts of /.singularity.d/env are known, if the image has them."""
    launch = collector.context.launch
    scripts = launch.apptainer
    if scripts is None:
        return None

    exports = read_exports(scripts.texts)
    guessed: tuple[str, ...] = ()
    if not scripts.applied:
        guessed = _list_guessed_variables(exports, collector.context.plan)

    return Environment(
        applied=scripts.applied,
        code=exports.code,
        failure=Redactor(launch.env).command(scripts.failure),
        guessed=guessed,
        rival_sites=_find_other_sites(collector) if guessed else (),
    )


def _list_guessed_variables(exports: Exports, plan: Plan) -> tuple[str, ...]:
    """Return the variables that matter, and whose values only running the scripts would tell.

    Code that may set anything is taken to set the search paths, the modules and what the matrix
    asks about.
    """
    kept = kept_variables(dict.fromkeys(exports.guessed, ""), ())
    watched = sorted({*SEARCH_VARIABLES, "LOADEDMODULES", *plan.variables, *kept})
    return tuple(name for name in watched if not exports.is_known(name) and name not in plan.env)


def _find_other_sites(collector: CollectorContext) -> tuple[str, ...]:
    """Return the package directories of other interpreters that the job might really use."""
    context = collector.context
    if names_python_by_path(context.plan):
        return ()

    other_sites = []
    with contextlib.suppress(Unreadable):
        sys_path = collector.python_environment.directories if collector.python_environment else ()
        sites_in_use = set(map(context.tree.realpath, sys_path))

        for site in collector.inventory.site_directories:
            if site not in sites_in_use and find_packages_in(context, [site]):
                other_sites.append(site)

    return tuple(other_sites[:MAX_EXAMPLES])


def _has_user_site(collector: CollectorContext, env: dict[str, str]) -> bool:
    if collector.python_environment is None or env.get("PYTHONUSERBASE"):
        return False
    return has_user_site(collector.context.tree, collector.python_environment.python, env)
