"""Environment modules and the Cray PE."""

from __future__ import annotations

from envcheck.core.facts.modules import Modules
from envcheck.core.subjects.context import Scene
from envcheck.core.subjects.modules.catalogue import read_catalogue
from envcheck.core.subjects.modules.cray import collect_cray
from envcheck.core.subjects.modules.data import VARIABLES
from envcheck.core.subjects.modules.module_command import ask
from envcheck.core.subjects.modules.system import find_system, loaded_modules


def collect_modules(scene: Scene) -> Modules:
    survey = scene.survey
    system, command = find_system(survey)
    catalogue = read_catalogue(survey, system)
    if system and command and survey.plan.executes:
        catalogue = ask(survey, system, command, catalogue)
    loaded = loaded_modules(survey.env)
    variables = tuple(name for name in VARIABLES if name in survey.env)
    return Modules(system.title if system else "", command, variables, loaded, catalogue, collect_cray(scene, loaded))
