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
from envcheck.core.subjects.apptainer.startup import lost_files, packages_in, plain_python, skipped_scripts
from envcheck.core.subjects.context import Scene
from envcheck.core.variables import kept_variables


def collect_apptainer(scene: Scene) -> Apptainer | None:
    launch = scene.survey.launch
    if launch.kind == "node":
        return None
    env = launch.env if launch.image_env is None else launch.image_env
    access = Access(scene, env)
    python = plain_python(scene.survey, env)
    return Apptainer(
        environment=_environment(scene),
        python=python,
        skipped=tuple(skipped_scripts(scene.survey, env, python)),
        lost=tuple(lost_files(scene, env)),
        barriers=access.barriers(),
        unseen=access.unseen,
        damaged=tuple(scene.survey.tree.damaged[:5]),
        user_site=_has_user_site(scene, env),
    )


def _environment(scene: Scene) -> Environment | None:
    launch = scene.survey.launch
    if launch.apptainer is None:
        return None
    scripts = launch.apptainer
    exports = read_exports(scripts.texts)
    guessed = () if scripts.applied else _guessed(exports, scene.survey.plan)
    rivals = tuple(_rival_sites(scene))[:5] if guessed else ()
    failure = Redactor(launch.env).command(scripts.failure)
    return Environment(scripts.applied, exports.code, failure, guessed, rivals)


def _guessed(exports: Exports, plan: Plan) -> tuple[str, ...]:
    """Code that may set anything is taken to set the search paths, the modules and what the matrix asks about."""
    kept = kept_variables(dict.fromkeys(exports.guessed, ""), ())
    watched = {*SEARCH_VARIABLES, "LOADEDMODULES", *plan.variables, *kept}
    return tuple(sorted(name for name in watched if not exports.is_known(name) and name not in plan.env))


def _rival_sites(scene: Scene) -> Iterator[str]:
    survey = scene.survey
    if survey.plan.python and "/" in survey.plan.python:
        return
    with contextlib.suppress(Unreadable):
        own = {survey.tree.real(folder) for folder in (scene.site.folders if scene.site else ())}
        yield from (site for site in scene.inventory.sites if site not in own and packages_in(survey, [site]))


def _has_user_site(scene: Scene, env: dict[str, str]) -> bool:
    if scene.site is None or env.get("PYTHONUSERBASE"):
        return False
    return has_user_site(scene.survey.tree, scene.site.python, env)
