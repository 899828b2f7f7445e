"""The redactor hides each kind of secret in each kind of text, and leaves ordinary text alone."""

import base64
import json
import shlex

import pytest

from envcheck.core.ci_commands import escape_ci_commands
from envcheck.core.redaction import Redactor, is_secret_name, redact
from envcheck.rules.builtin import RULES
from tests.support.project import PROJECT

WORD, RANDOM = "swordfish", "q7Zx41mPa9"
BODY = "Zq81xMadeUpForThisTest7w3kLp0Rb5Ys2v"

# Each hides even a password that is a plain word.
COMMANDS = [
    "HF_TOKEN={} python serve.py",
    "env PGPASSWORD={} psql",
    "docker run --env=DB_PASS={} train",
    "serve --api-key {}",
    "serve --api-key={}",
    "serve --hf_token {}",
    "serve --config wandb.api_key={}",
    "java -Djavax.net.ssl.keyStorePassword={} -jar a.jar",
    "keytool -storepass {}",
    "x11vnc -storepasswd {} /etc/vnc",
    "wget --user me --password {} https://h.example",
    "curl -u me:{} https://h.example",
    "curl -sSLu me:{} https://h.example",
    "curl -ume:{} https://h.example",
    "curl --proxy-user me:{} https://h.example",
    "curl -H 'Authorization: Bearer {}' h.example",
    "curl -H 'authorization: Basic {}' h.example",
    "curl -H 'X-Api-Key: {}' h.example",
    "curl -H 'PRIVATE-TOKEN:{}' h.example",
    "curl -H 'Cookie: a=b; session={}' h.example",
    """curl -d '{{"user": "me", "password": "{}"}}' h.example""",
    "pip install --index-url https://me:{}@h.example/simple a",
    "conda install -c https://h.example/t/{}/channel a",
    "wget 'https://h.example/a?x=1&X-Amz-Signature={}'",
    "curl https://hooks.slack.com/services/T01/B02/{}",
    "git clone me:{}@h.example:a.git",
    "aws configure set aws_secret_access_key {}",
    "npm config set //h.example/:_authToken {}",
    "git config --global github.token {}",
    "poetry config pypi-token.pypi {}",
    "poetry config http-basic.ours me {}",
    "wandb login {}",
    "wandb login --relogin --host https://h.example {}",
    "vault login {}",
    "docker login -u me -p {} h.example",
    "helm registry login h.example -p{}",
    "huggingface-cli login --token {}",
    "sshpass -p {} ssh n1",
    "twine upload -u me -p {} a.whl",
    "redis-server --requirepass {}",
    "redis-server --masterauth {}",
    "serve --dbPwd {}",
    "serve --api-tokens {}",
    "ssh-keygen -t rsa -N {} -f id",
    "ttyd -c me:{} bash",
    "curl -H 'X-JFrog-Art-Api: {}' h.example",
    "mysql -u root -p{}",
    "redis-cli -h db -a {}",
    "htpasswd -bc /etc/users me {}",
    "mc alias set store https://h.example me {}",
    "ngrok config add-authtoken {}",
    "openssl enc -d -pass pass:{}",
    "echo {} | docker login -u me --password-stdin",
    "echo root:{} | chpasswd",
    "gh auth login --with-token <<< {}",
    "python -c \"from huggingface_hub import login; login('{}')\"",
    "python -c \"import wandb; wandb.login(key='{}')\"",
    "echo machine h.example login me password {}",
]
OUTPUTS = [
    "environ({{'HOME': '/root', 'HF_TOKEN': '{}'}})",
    "'HOME=/root\\nHF_TOKEN={}\\nTERM=xterm'",
    "Command '['serve', '--api-key', '{}']' returned 1",
    "Command '['curl', '-u', 'me:{}']' returned 1",
    '{{\\"client_secret\\": \\"{}\\"}}',
    "os.environ['API_KEY'] = '{}'",
    "aws_secret_access_key = {}",
    "password: {}",
    "HF_TOKEN\t= {}",
    "[('HOME', '/root'), ('HF_TOKEN', '{}')]",
    "<server><password>{}</password></server>",
    'declare -x DB_PASSWORD="two {}"',
    "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n{}\n-----END OPENSSH PRIVATE KEY-----",
]
PREFIXES = [
    "hf_",
    "ghp_",
    "github_pat_",
    "glpat-",
    "nvapi-",
    "sk-",
    "sk-ant-api03-",
    "xoxb-",
    "dckr_pat_",
    "npm_",
    "AIza",
]
ORDINARY = [
    "/site-packages/hf_transfer-0.1.9.dist-info/METADATA",
    "/site-packages/hf_xet/hf_xet.cpython-311-x86_64-linux-gnu.so",
    "tokenizers==0.19.1 secretstorage==3.3 tiktoken 0.7.0rc1 keyring>=23",
    "libkeyutils.so.1: cannot open shared object file",
    "libsecret-1.so.0: undefined symbol: pthread_key_create, version GLIBC_2.34",
    "passwd: error while loading shared libraries: libpam.so.0",
    "Permission denied (publickey,password).",
    "Could not load host key: /etc/ssh/ssh_host_rsa_key",
    "ssh -o StrictHostKeyChecking=no -o PasswordAuthentication=no -p 22 n1",
    "KeyError: 'LOCAL_RANK'",
    "--env takes KEY=VALUE, and one has no =.",
    "/usr/bin/passwd: libpam.so.0: cannot open shared object file",
    "requests_auth: ImportError: libcudart.so.12",
    "sshd -o MaxAuthTries=30",
    "ssh-keygen -t rsa -N '' -f id",
    "vllm serve --max-tokens 4096 --tokenizer a/b --token-file /run/t --password-stdin",
    "HF_TOKEN=$HF_TOKEN NCCL_IB_PKEY=0x7fff",
    "PASS  127  slurm://n[1-39,41-128]",
    "login node gpu017 cannot log in to n2",
    "train:1.4@sha256:" + "ab" * 32,
    "ssh://me@host https://host:8080/a.git@v1",
    "mkdir -p /opt && curl -fsSL https://h.example/a -o a && pip install -U a",
]


@pytest.mark.parametrize("form", COMMANDS)
def test_a_secret_in_a_command_is_hidden_however_the_command_is_held(form):
    command = form.format(WORD)
    redactor = Redactor()

    as_text = redactor.text(f"+ {command}")
    as_words = redactor.words(shlex.split(command))
    in_a_shell = redactor.words(["/bin/sh", "-c", f"cd /app && {command}"])

    assert WORD not in repr([as_text, as_words, in_a_shell])
    assert "<hidden>" in as_text
    assert redactor.text(as_text) == as_text
    assert in_a_shell[2].startswith("cd /app && " + command[:3])


@pytest.mark.parametrize("form", OUTPUTS)
def test_a_secret_in_what_a_program_prints_is_hidden(form):
    assert WORD not in redact(form.format(WORD))


@pytest.mark.parametrize(
    "form", ["bad token {} given", "sent Bearer {}", "Using API key {}", "clearml login {0}{0}"]
)
def test_a_random_word_is_hidden_where_a_plain_one_is_part_of_a_sentence(form):
    assert RANDOM not in redact(form.format(RANDOM))
    assert redact(form.format(WORD)) == form.format(WORD)


@pytest.mark.parametrize(
    "token",
    [*(prefix + BODY for prefix in PREFIXES), "AKIA" + "Q7" * 8, f"eyJ{BODY}.{BODY}.{BODY}"],
)
def test_a_well_known_token_is_hidden_even_in_a_path(token):
    assert Redactor().name(f"/opt/{token}/libnccl.so.2") == "/opt/<hidden>/libnccl.so.2"


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_nothing_is_hidden_in_the_rules_descriptions_or_in_a_stored_report():
    stored = json.dumps(
        json.loads((PROJECT / "tests/stored/report-1.json").read_text()),
        indent=1,
    )
    lines = [
        *stored.splitlines(),
        *(line for rule in RULES.values() for line in rule.description.splitlines()),
    ]
    assert [line for line in set(lines) if redact(line) != line] == []


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("HF=abc PATH=/opt/bin:$PATH python", "HF=<hidden> PATH=/opt/bin:$PATH python"),
        ("DEBIAN_FRONTEND=noninteractive X=y apt", "DEBIAN_FRONTEND=noninteractive X=<hidden> apt"),
        (
            "pip install torch==2.6.0+cu124 nccl=2.14.3-1",
            "pip install torch==2.6.0+cu124 nccl=2.14.3-1",
        ),
        ("echo abc > /root/.netrc", "echo <hidden> > /root/.netrc"),
        (f"python serve.py {BODY}", "python serve.py <hidden>"),
        ("git checkout " + "3f9a" * 10, "git checkout " + "3f9a" * 10),
    ],
)
def test_a_command_shows_only_what_cannot_be_a_secret(command, shown):
    assert Redactor().command(command) == shown


def test_a_word_with_blanks_is_hidden_whole():
    words = ["serve", "--password", "two words", "--env=A_KEY=three more words", "-v"]
    assert Redactor().words(words) == ("serve", "--password", "<hidden>", "--env=<hidden>", "-v")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@host/a", "https://<hidden>@host/a"),
        ("git+https://ghp_token@host/a.git@v1", "git+https://<hidden>@host/a.git@v1"),
        ("https://me:p@ss@host/a", "https://<hidden>@host/a"),
        ("https://me:p/ss@host/a", "https://<hidden>@host/a"),
        ("ssh://me:pw@host", "ssh://<hidden>@host"),
        ("docker://me:pw@host/train@sha256:ab", "docker://<hidden>@host/train@sha256:ab"),
        ("https://host/a?x=1&access_token=abc&y=2", "https://host/a?x=1&access_token=<hidden>&y=2"),
    ],
)
def test_credentials_in_urls(url, shown):
    redactor = Redactor()
    assert redactor.name(url) == redactor.name(shown) == shown


def test_which_names_look_secret():
    assert all(
        map(
            is_secret_name,
            ["HF_TOKEN", "MYSQL_PWD", "CI_JOB_JWT", "npm_config__auth", "NEXUS_PSW", "api-key"],
        )
    )
    assert not any(
        map(
            is_secret_name,
            ["PWD", "OLDPWD", "TOKENIZER_NAME", "TIKTOKEN_CACHE_DIR", "NCCL_IB_PKEY", "PATH"],
        )
    )


def test_a_known_secret_is_hidden_when_it_is_quoted_encoded_or_cut_short():
    odd = 'pa"ss\\wo rd'
    env = {"A_TOKEN": BODY, "PASSWORD": odd}

    assert redact(f"{BODY[9:]} and {BODY[:20]}", env) == "<hidden> and <hidden>"
    assert redact(f"'{BODY[:6]}...{BODY[-5:]}'", env) == "'<hidden>...<hidden>'"
    assert redact(f"{odd!r} pa%22ss%5Cwo%20rd", env) == "'<hidden>' <hidden>"
    assert redact(base64.b64encode(f"{BODY}\n".encode()).decode(), env) == "<hidden>Cg=="


@pytest.mark.parametrize(
    "line", ["::error::x", " \t::add-mask::x", "\u00a0:\u200d:error::x", "a\r::error::x"]
)
def test_no_line_starts_a_workflow_command(line):
    escaped = escape_ci_commands(f"first\n{line}")
    assert escaped.count("\\u003a") == 1
    assert escaped.replace("\\u003a", ":") == f"first\n{line}"


@pytest.mark.parametrize(
    "command", ["##[error]x", "##vso[task.complete]", "###teamcity[buildStatus]"]
)
def test_a_command_inside_a_line_is_escaped_and_json_keeps_its_meaning(command):
    escaped = escape_ci_commands(json.dumps(f"at::x {command}"))
    assert command.lstrip("#") in escaped
    assert "##" + command.lstrip("#") not in escaped
    assert json.loads(escaped) == f"at::x {command}"
