"""Debian's Lmod and Environment Modules decide what is available, and both tiers must agree."""

import json

import pytest

from tests.support.modules import SYSTEMS, TCL, install, really_load

FILES = {
    **dict.fromkeys(
        ("gcc/8.3.0", "gcc/9.3.0", "gcc/10.1.0", "gcc/.11.0", "gcc/7~", "gcc/6,v", "CVS/1", "bare"),
        TCL,
    ),
    **dict.fromkeys(
        ("secret/.1", "mpi/ompi/4.1", "tool/1", "tool/2", "tool/3", "stale/1", "__own/1"), TCL
    ),
    **dict.fromkeys(("lua/1.lua", "lua/2.lua", "plain/1"), "\n"),
    "gcc/.version": TCL + 'set ModulesVersion "9.3.0"\n',
    "stale/.version": TCL + 'set ModulesVersion "2"\n',
}
RC = (
    TCL
    + "module-version tool/1 default stable\nmodule-alias cc gcc/8.3.0\nmodule-alias lost gcc/99\n"
)
OWN_RC = {
    "lmod": ("lua/.modulerc.lua", 'hide_version("lua/2")\nmodule_version("lua/1", "old")\n'),
    "environment-modules": ("tool/.modulerc", TCL + "module-forbid tool/3\nmodule-hide tool/2\n"),
}
NAMES = [
    *(
        "gcc",
        "gcc/9",
        "gcc/10.1.0",
        "gcc/1",
        "gcc/.11.0",
        "gcc/11.0",
        "gcc/7~",
        "gcc/6,v",
        "gcc/12",
        "GCC",
        "gcc/default",
    ),
    *(
        "CVS",
        "bare",
        "secret",
        "secret/.1",
        "mpi/ompi",
        "tool/stable",
        "tool/2",
        "tool/3",
        "stale",
        "stale/1",
        "__own",
    ),
    *("lua", "lua/2", "lua/old", "plain", "cc", "lost", "linked/9.3.0", "dangling", "absent"),
]


@pytest.fixture(params=list(SYSTEMS))
def system(request, root):
    install(root, request.param)
    for name, text in (*FILES.items(), OWN_RC[request.param]):
        root.write(f"/apps/core/{name}", text)
    root.write("/apps/more/gcc/12", TCL)
    root.link("/apps/more/linked", "../core/gcc")
    root.link("/apps/more/dangling/1", "gone")
    root.write("/apps/rc", RC)
    root.env.update(MODULEPATH="/apps/core:/apps/absent:/apps/more", MODULERCFILE="/apps/rc")
    return request.param


@pytest.mark.integration
def test_a_module_is_available_if_it_really_loads(root, system):
    real = {name: bool(really_load(root, system, name).get("LOADEDMODULES")) for name in NAMES}
    assert 10 < sum(real.values()) < len(NAMES) - 5
    catalogues = []
    for tier in ("static", "exec"):
        verdict = root.judge(f"available_modules = {json.dumps(NAMES)}", tier)
        said = {
            f.subject: f.outcome.value
            for f in verdict.report.findings
            if f.rule == "module-available"
        }
        assert said == {name: "pass" if loads else "fail" for name, loads in real.items()}, tier
        catalogues.append(verdict.facts.modules.catalogue)
    read, asked = catalogues
    assert (read.asked, asked.asked) == (False, True)
    assert (read.modules, read.hidden) == (asked.modules, asked.hidden)


@pytest.mark.integration
def test_what_was_really_loaded(root, system):
    root.env.update(really_load(root, system, "gcc", "tool/stable", "mpi/ompi"))
    matrix = 'modules = ["gcc/default", "tool/stable", "mpi/ompi"]\nrequire.module.gcc = "9.3"\n'
    root.judge(matrix + 'forbid_modules = ["cc", "bare"]').is_clean()
    root.judge(matrix + 'forbid_modules = ["gcc"]').only(
        "fail", "module-forbidden", "gcc", "/apps/core/gcc/9.3.0"
    )


@pytest.mark.integration
def test_the_real_command_runs_what_files_cannot_tell(root, system):
    root.write("/apps/rc", TCL + "foreach name {made} { module-alias $name gcc/8.3.0 }\n")
    matrix = 'available_modules = ["made"]'
    root.judge(matrix).only("fail", "module-available", "made")
    root.judge(matrix, "exec").is_clean()


@pytest.mark.integration
def test_without_modulepath_the_folders_are_a_login_shells(root, system):
    del root.env["MODULEPATH"]
    root.write(f"/etc/{system}/modules/site/1", TCL)
    root.judge('available_modules = ["site"]', "exec").is_clean()
    root.judge('available_modules = ["gcc"]').only(
        "unknown", "module-available", "gcc", "--env MODULEPATH"
    )
    root.judge('modules = ["site"]').only("fail", "module-loaded", "site", "module load site/1")


@pytest.mark.parametrize("system", ["lmod"], indirect=True)
@pytest.mark.integration
def test_a_module_command_that_fails(root, system):
    root.write("/apps/core/tool/.modulerc", TCL + "no-such-command\n")
    assert not really_load(root, system, "gcc")
    root.judge(tier="exec").is_clean()
    verdict = root.judge('available_modules = ["gcc"]', "exec")
    verdict.only("unknown", "module-available", "gcc", "/apps/core/tool/.modulerc")
