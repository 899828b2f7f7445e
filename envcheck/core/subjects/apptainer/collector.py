"""What a job would meet under `apptainer exec`: another user, another home, and no ENTRYPOINT."""

from __future__ import annotations

import contextlib
from typing import Iterator

from envcheck.core.facts.apptainer import Apptainer, Environment
from envcheck.core.filesystem import Unreadable
from envcheck.core.job.exports import Exports, read_exports
from envcheck.core.plan import Plan
from envcheck.core.python.sys_path import has_user_site
from envcheck.core.redaction import SEARCH_VARIABLES, Redactor
from envcheck.core.subjects.apptainer.access import Access
from envcheck.core.subjects.apptainer.startup import (
    lost_files,
    packages_in,
    plain_python,
    skipped_scripts,
)
from envcheck.core.subjects.context import CollectorContext
from envcheck.core.variables import kept_variables


def collect_apptainer(collector: CollectorContext) -> Apptainer | None:
    launch = collector.context.launch
    if launch.kind == "node":
        return None
    env = launch.env if launch.image_env is None else launch.image_env
    access = Access(collector, env)
    python = plain_python(collector.context, env)
    return Apptainer(
        environment=_environment(collector),
        python=python,
        skipped=tuple(skipped_scripts(collector.context, env, python)),
        lost=tuple(lost_files(collector, env)),
        barriers=access.barriers(),
        unseen=access.unseen,
        damaged=tuple(collector.context.tree.damaged[:5]),
        user_site=_has_user_site(collector, env),
    )


def _environment(collector: CollectorContext) -> Environment | None:
    launch = collector.context.launch
    if launch.apptainer is None:
        return None
    scripts = launch.apptainer
    exports = read_exports(scripts.texts)
    guessed = () if scripts.applied else _guessed(exports, collector.context.plan)
    rivals = tuple(_rival_sites(collector))[:5] if guessed else ()
    failure = Redactor(launch.env).command(scripts.failure)
    return Environment(scripts.applied, exports.code, failure, guessed, rivals)


def _guessed(exports: Exports, plan: Plan) -> tuple[str, ...]:
    """Code that may set anything is taken to set the search paths, the modules and what the matrix asks about."""
    kept = kept_variables(dict.fromkeys(exports.guessed, ""), ())
    watched = {*SEARCH_VARIABLES, "LOADEDMODULES", *plan.variables, *kept}
    return tuple(
        sorted(name for name in watched if not exports.is_known(name) and name not in plan.env)
    )


def _rival_sites(collector: CollectorContext) -> Iterator[str]:
    context = collector.context
    if context.plan.python and "/" in context.plan.python:
        return
    with contextlib.suppress(Unreadable):
        own = {
            context.tree.real(folder)
            for folder in (collector.site.folders if collector.site else ())
        }
        yield from (
            site
            for site in collector.inventory.sites
            if site not in own and packages_in(context, [site])
        )


def _has_user_site(collector: CollectorContext, env: dict[str, str]) -> bool:
    if collector.site is None or env.get("PYTHONUSERBASE"):
        return False
    return has_user_site(collector.context.tree, collector.site.python, env)
