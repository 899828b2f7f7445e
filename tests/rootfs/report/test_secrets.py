"""No report holds a secret, and hiding one changes no verdict."""

from pathlib import Path

import pytest

from envcheck.cli.main import main
from tests.support import stacks
from tests.support.roots import need_sandbox


def test_a_password_that_is_a_common_word_changes_no_verdict(root):
    stacks.torch(root)
    root.env.update(
        VNC_PASSWORD="nvidia", TLS_KEY="/usr/local/lib/python3.11", ROOT_PASSWORD="import"
    )
    verdict = root.judge('[require]\nnccl = "2.21"\n[packages]\nnvidia-nccl-cu12 = "2.21.5"')
    verdict.is_clean()
    assert verdict.facts.components["nccl"].installations[0].path == root.inside(stacks.NCCL_WHEEL)


@pytest.mark.parametrize(
    "command", ["validate {0} --html=out.html", "inspect {0}", "diff {0} {0} -v"]
)
def test_a_secret_in_the_command_of_a_check_is_hidden_where_it_prints_it(
    command, root, tmp_path, monkeypatch, capsys
):
    need_sandbox()
    monkeypatch.chdir(tmp_path)
    run = '["sh", "-c", "echo refused $2; exit 1", "sh", "--password", "swordfish"]'
    Path("m.toml").write_text(f'schema = 1\n[[check]]\nname = "login"\nrun = {run}\n')

    main(
        [*command.format(root.folder).split(), "--matrix=m.toml", "--tier=exec", "--json=out.json"]
    )

    written = "".join(path.read_text() for path in tmp_path.glob("out.*"))
    assert "refused <hidden>" in written
    assert "swordfish" not in written + capsys.readouterr().out


def test_a_secret_is_hidden_before_a_long_line_of_a_check_is_cut(root):
    run = '["sh", "-c", "printf %0294d 0; echo \' \'$2; exit 1", "sh", "--password", "swordfish"]'

    verdict = root.judge(f'[[check]]\nname = "login"\nrun = {run}', tier="exec")

    assert verdict.facts.checks[0].output == ("0" * 294 + " <hidd",)


@pytest.mark.parametrize("value", ["nvidia-nccl-cu12", "2.21.5+cu124"])
def test_a_key_that_holds_a_packages_name_or_version_changes_no_verdict(value, root):
    root.write(
        f"{root.site}/nccl.dist-info/METADATA", "Name: nvidia-nccl-cu12\nVersion: 2.21.5+cu124\n"
    )
    root.env["CACHE_KEY"] = value

    root.judge('[packages]\nnvidia-nccl-cu12 = ">=2.21"').has(
        "pass", "package-version", "nvidia-nccl-cu12"
    )


# The text is this secret over and over, so wherever it is cut, a part of one is left.
REPEATED_SECRET = "zebra quilt marmot fjord lynx"
PRINT_IT = "import os, sys; text = os.environ['DB_PASSWORD'] * 500; print(text, file=sys.stderr)"


def leaked_words(verdict):
    return [word for word in REPEATED_SECRET.split() if word in repr(verdict.facts)]


def test_an_imports_long_error_is_not_cut_inside_a_secret(root):
    root.env["DB_PASSWORD"] = REPEATED_SECRET
    root.package("trainer", source=f"{PRINT_IT}; raise OSError(text)")

    verdict = root.judge('imports = ["trainer"]', "exec")

    verdict.only("fail", "python-import", "trainer", "OSError")
    assert leaked_words(verdict) == []


def test_a_compilers_long_error_is_not_cut_inside_a_secret(root):
    root.env["DB_PASSWORD"] = REPEATED_SECRET
    root.package("triton")
    root.write("/usr/include/python3.11/Python.h")
    root.write("/usr/bin/gcc", f"#!/usr/bin/python3\n{PRINT_IT}; sys.exit(1)\n")

    verdict = root.judge('imports = ["triton"]', "exec")

    verdict.only("fail", "jit-tools", "triton")
    assert leaked_words(verdict) == []
