"""Secrets that are known by their look: well-known tokens, private keys, and credentials in URLs.

These are hidden in paths and names too, so none may match the name of a package, such as
`hf_transfer-0.1.9`.
"""

from envcheck.core.redaction.pattern import Pattern

_PREFIXES = (
    r"gh[pousr]_|github_pat_"  # GitHub
    r"|gl(?:pat|cbt|dt|ft|ptt|rt|oas|soat|agent|imt|sa)[-_]"  # GitLab, Grafana
    r"|nvapi-|dckr_[po]at_|wandb_v1_"  # NVIDIA, Docker, Weights & Biases
    r"|xox[a-z]-|xapp-\d-"  # Slack
    r"|sk-(?:ant|proj|svcacct|admin|or|lf)-"  # Anthropic, OpenAI, OpenRouter, Langfuse
    r"|[sr]k_(?:live|test)_|do[opr]_v1_"  # Stripe, DigitalOcean
    r"|pypi-Ag|AIza|ya29\.|GOCSPX-"  # PyPI, Google
    r"|AKCp|cmVmdGtu|hv[sb]\.|ATATT3|tskey-|SG\."  # JFrog, Vault and others
)
# These also start ordinary names, so a long run of letters and digits must follow.
_SHORT_PREFIXES = r"hf_|api_org_|sk-|npm_|gsk_|r8_|xai-|pplx-|dapi|rpa_|lsv2_(?:pt|sk)_|tvly-|pypi-"

_TOKEN = (
    # It starts a word, or follows an escape such as \n or %20.
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))(?P<secret>"
    rf"(?:{_PREFIXES})[\w-]{{16,}}(?:\.[\w-]+)*"
    rf"|(?:{_SHORT_PREFIXES})[A-Za-z0-9]{{20,}}[\w-]*"
    r"|A[KS]IA[A-Z0-9]{16,}"  # the id of an AWS key
    r"|(?<![_-])eyJ[\w-]{10,}(?:\.[\w-]+)*"  # JSON in base64, as in a JWT
    r")"
)
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?P<secret>(?:[\w\s+/=\\:,]|-(?!-))+)"
)

# People leave @ and / unquoted in passwords. ssh's user is no secret, and an image's digest also
# follows an @.
URL_LOGIN = (
    r"(?i)(?<=://)(?!(?<=ssh://)[^:/@\s]*@)"
    r"(?P<secret>[^/\s]+|[^/:@\s]+:(?!\d+/)[^:@\s]{1,200})(?=@(?!sha256:))"
)
_URL_PARAMETER = (
    r"(?i)[?&][\w-]{0,40}(?:token|secret|password|key|sig|signature|credential|auth|jwt|pwd|pass)="
    r"(?P<secret>[^&\s\"']+)"
)
# conda's /t/TOKEN/, and the addresses that are a credential as a whole
_URL_PATH = (
    r"(?:://[^/\s]{1,200}(?:/[\w-]{1,40})?/t/(?=[\w-]{8})"
    r"|hooks\.slack\.com/(?:services|workflows)/\w+/\w+/"
    r"|/api/webhooks/\d+/|api\.telegram\.org/bot)(?P<secret>[^/\s\"']+)"
)

TOKENS = (
    Pattern(f"{_PREFIXES}|{_SHORT_PREFIXES}|A[KS]IA|eyJ".lower(), _TOKEN),
    Pattern("private key", _PRIVATE_KEY),
    Pattern("://", URL_LOGIN),
    Pattern("://", _URL_PARAMETER),
    Pattern("://", _URL_PATH),
)
