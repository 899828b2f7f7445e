"""`envcheck push`: the gate."""

import argparse
import shutil
from dataclasses import replace

from envcheck import streams
from envcheck.cli import validate
from envcheck.errors import EnvcheckError, TargetError, UsageError
from envcheck.model.report import Report
from envcheck.outputs import OutputKind
from envcheck.push import find_image, push
from envcheck.targets.container.engine import Engine

EXAMPLES = (
    "envcheck push $REGISTRY/train:1.4 --matrix envcheck.toml",
    "envcheck push train:ci --to $REGISTRY/train:1.4 --digest-file digest.txt",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s IMAGE [options] [-- PYTEST ARGS]"
    parser.add_argument(
        "image", metavar="IMAGE", help="an image that the engine has; it is never pulled"
    )
    parser.add_argument(
        "--to", metavar="NAME:TAG", help="push it under this name instead of its own"
    )
    parser.add_argument(
        "--digest-file",
        action="append",
        metavar="FILE",
        help="write NAME@DIGEST there, once pushed",
    )
    parser.add_argument(
        "--skopeo", action="store_true", help="push by id with skopeo, where Docker goes by name"
    )
    validate.add_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    engine = Engine(arguments.engine)
    if arguments.skopeo and engine.name == "docker" and not shutil.which("skopeo"):
        raise UsageError("--skopeo needs skopeo on PATH, so nothing was pushed. Install it.")
    image = find_image(engine, arguments.image, arguments.to, arguments.platform)
    pinned = f"docker://{image.id}"
    try:
        status = validate.judge(
            arguments, [pinned], lambda report: _renamed(report, pinned, arguments.image)
        )
        if status == 0:
            streams.require_written()
    except EnvcheckError as error:
        raise type(error)(f"{error}\nNothing was pushed.") from None
    if status:
        print(f"NOT PUSHED  {image.destination}")
        return status
    print(f"pushing {image.id} as {image.destination}", flush=True)
    pushed = push(engine, image, arguments.skopeo)
    print(f"PUSHED  {pushed}", flush=True)
    try:
        arguments.outputs.write({OutputKind.DIGEST: f"{pushed}\n".encode()})
        streams.require_written()
    except UsageError as error:  # whose exit status would say that nothing was pushed
        raise TargetError(f"{pushed} was pushed. {error}") from None
    return 0


def _renamed(report: Report, pinned: str, name: str) -> Report:
    """Under the user's name for it, so that its cases are those of `validate`."""
    findings = (
        replace(
            found,
            target=name if found.target == pinned else found.target,
            subject=name if found.subject == pinned else found.subject,
        )
        for found in report.findings
    )
    return replace(
        report,
        targets=tuple(replace(each, name=name) for each in report.targets),
        findings=tuple(findings),
    )
