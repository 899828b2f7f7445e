"""No report on a hostile image holds a secret."""

from pathlib import Path

from envcheck.cli.main import main
from tests.support import stacks
from tests.support.files import Files
from tests.support.roots import SITES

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
names = ("HF_TOKEN", "DB_PASSWORD", "PIP_INDEX_URL", "SSH_KEY")
raise RuntimeError(" ".join(os.environ[name] for name in names))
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
