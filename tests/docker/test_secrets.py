"""No report holds a secret, and hiding one changes no verdict."""

import contextlib
from pathlib import Path

import pytest

from envcheck.cli.main import main
from tests.support import stacks
from tests.support.files import Files
from tests.support.roots import SITES, need_sandbox

SECRETS = {
    "image": "hf_Im4geSecretValue",
    "url": "Ur1Passw0rd",
    "given": "G1venOnTheLine",
    "word": "swordfish",
    "key": "MIIEvQIBADANBgkqhkiG9w0B",
    "asserted": "Asserted-1n-matrix",
    "matrix url": "MatrixUr1Pass",
    "query": "Sign3dQuery",
}
LEAKY = """
import os, sys
print(os.environ, file=sys.stderr)
raise RuntimeError(" ".join(os.environ[name] for name in ("HF_TOKEN", "DB_PASSWORD", "PIP_INDEX_URL", "SSH_KEY")))
"""
MATRIX = f"""schema = 1
imports = ["leaky", "trainer"]
[env]
HF_TOKEN = "*"
DB_PASSWORD = "{SECRETS["word"]}"
OTHER_SECRET = {{ contains = "{SECRETS["asserted"]}" }}
PIP_INDEX_URL = "https://me:{SECRETS["matrix url"]}@mirror.invalid/simple"
NCCL_TOPO_FILE = "/etc/topo.xml"
"""


def test_a_hostile_image_gets_no_secret_into_any_format(images, tmp_path, capfd, tier):
    files = Files(tmp_path / "files", SITES["bookworm"])
    files.package("leaky", source=LEAKY)
    stacks.needing(files, {"libnccl.so.2": ["ncclCommRegister"]})
    stacks.nccl(files, f"/opt/{SECRETS['image']}/{SECRETS['given']}/libnccl.so.2", "2.14.3")
    index = f"https://me:{SECRETS['url']}@mirror.invalid/simple"
    env = {
        "HF_TOKEN": SECRETS["image"],
        "PIP_INDEX_URL": index,
        "LD_LIBRARY_PATH": f"/opt/{SECRETS['image']}/{SECRETS['given']}:{index}",
        "NCCL_TOPO_FILE": f"https://store.invalid/t.xml?X-Amz-Signature={SECRETS['query']}",
        "SSH_KEY": f"-----BEGIN KEY-----\n{SECRETS['key']}\n-----END KEY-----",
    }
    (tmp_path / "m.toml").write_text(MATRIX)
    options = ["--matrix", str(tmp_path / "m.toml"), "--tier", tier, "--verbose"]
    options += [f"--env=WANDB_API_KEY={SECRETS['given']}", f"--env=DB_PASSWORD={SECRETS['word']}"]
    image = images.derive("bookworm", files.folder, env=env)
    assert main(["validate", image, *options, "--report-dir", str(tmp_path / "out")]) == 1
    outputs = {path.name: path.read_text() for path in Path(tmp_path, "out").iterdir()}
    outputs["terminal"] = "".join(capfd.readouterr())
    assert len(outputs) == 5
    assert [
        (name, kind) for name, text in outputs.items() for kind in SECRETS if SECRETS[kind] in text
    ] == []
    for text in outputs.values():
        assert "mirror.invalid" in text or tier == "static"  # where no program prints it
        assert "ncclCommRegister" in text
        assert ("RuntimeError" in text) == (tier == "exec")


def test_a_password_that_is_a_common_word_changes_no_verdict(root):
    stacks.torch(root)
    root.env.update(
        VNC_PASSWORD="nvidia", TLS_KEY="/usr/local/lib/python3.11", ROOT_PASSWORD="import"
    )
    verdict = root.judge('[require]\nnccl = "2.21"\n[packages]\nnvidia-nccl-cu12 = "2.21.5"')
    verdict.is_clean()
    assert verdict.facts.components["nccl"].installations[0].path == root.inside(stacks.NCCL_WHEEL)


@pytest.mark.parametrize(
    "words",
    [
        ["--env", "A=1", "HF_TOKEN=hf_abc123"],
        ["--evn", "HF_TOKEN=hf_abc123", "-\x1b[2J"],
        ["--evn=HF_TOKEN=hf_abc123"],
        ["--env", "hf_abc123"],
        ["--engine-option", "env HF_TOKEN=hf_abc123"],
        ["--matrix=https://me:hf_abc123@mirror.invalid/m.toml"],
    ],
)
def test_a_mistyped_command_line_is_not_quoted_with_its_secret(words, tmp_path, capsys):
    with contextlib.suppress(SystemExit):
        assert main(["validate", str(tmp_path), *words]) == 2
    said = capsys.readouterr().err
    assert ("envcheck" in said, "hf_abc123" in said, "\x1b" in said) == (True, False, False)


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
