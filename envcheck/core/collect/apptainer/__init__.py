"""What a job would meet under `apptainer exec`: another user, another home, and no ENTRYPOINT."""

from __future__ import annotations

import posixpath

from envcheck.core.collect.activation.exports import read_exports
from envcheck.core.collect.activation.secrets import redact
from envcheck.core.collect.apptainer.access import Access
from envcheck.core.collect.apptainer.startup import lost_files, plain_python, skipped_scripts
from envcheck.core.collect.scene import Scene
from envcheck.core.facts.apptainer import Apptainer, Environment
from envcheck.core.formats.metadata import settings
from envcheck.core.plan import Launch


def collect_apptainer(scene: Scene) -> Apptainer | None:
    launch = scene.survey.launch
    if launch.kind == "node":
        return None
    env = launch.env if launch.image_env is None else launch.image_env
    access = Access(scene, env)
    python = plain_python(scene.survey, env)
    return Apptainer(
        environment=_environment(launch),
        python=python,
        skipped=tuple(skipped_scripts(scene.survey, env, python)),
        lost=tuple(lost_files(scene, env)),
        barriers=access.barriers(),
        unseen=access.unseen,
        damaged=tuple(scene.survey.tree.damaged[:5]),
        user_site=_has_user_site(scene, env),
    )


def _environment(launch: Launch) -> Environment | None:
    if launch.apptainer is None:
        return None
    scripts = launch.apptainer
    return Environment(scripts.applied, read_exports(scripts.texts).code, redact(scripts.failure, launch.env))


def _has_user_site(scene: Scene, env: dict[str, str]) -> bool:
    if scene.site is None or env.get("PYTHONNOUSERSITE", "") not in ("", "0") or env.get("PYTHONUSERBASE"):
        return False
    venv = scene.site.python.venv
    config = settings(scene.survey.tree.text(posixpath.join(venv, "pyvenv.cfg")) or "") if venv else {}
    return config.get("include-system-site-packages", "true").lower() == "true"
