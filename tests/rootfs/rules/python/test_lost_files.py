"""A library that is gone is put down to the wheel that installed it."""

import pytest

from tests.support.files import FATBIN

LIBRARY = "libgfortran-040039e1.so.5"


def install(root, name):
    root.library(f"{name}.libs/{LIBRARY}")
    root.extension(
        f"{name}/_C.abi3.so", FATBIN, needs={LIBRARY: []}, runpath=f"$ORIGIN/../{name}.libs"
    )
    root.write(f"{name}/__init__.py", "from . import _C")
    root.distribution(name, "1.0", [*root.below(name), *root.below(f"{name}.libs")])


@pytest.mark.parametrize("losers", [["alpha"], ["omega"], ["alpha", "omega"]])
def test_the_fix_names_the_wheels_that_lost_it_and_not_what_imports_them(root, tier, losers):
    install(root, "alpha")
    install(root, "omega")
    root.package("app", source=f"import {losers[0]}", requires=["alpha", "omega"])
    root.judge('imports = ["app"]', tier).is_clean()

    for name in losers:
        root.at(f"{name}.libs/{LIBRARY}").unlink()

    root.judge('imports = ["app"]', tier).only(
        "fail",
        "library-missing",
        LIBRARY,
        f"same release of {' and '.join(losers)} with",
        *(f"{name}.libs/{LIBRARY}, which {name} installed" for name in losers),
    )
