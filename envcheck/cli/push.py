"""`envcheck push`: judge an image, and push it only if it passes."""

import argparse
import logging
import shutil
from dataclasses import replace
from functools import partial

from envcheck import streams
from envcheck.cli import validate
from envcheck.errors import EnvcheckError, TargetError, UsageError
from envcheck.model.report import Report
from envcheck.outputs import OutputKind
from envcheck.push import PinnedImage, find_image, push_image
from envcheck.targets.container.engine import Engine

log = logging.getLogger(__name__)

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
        help="write NAME@DIGEST to this file after the push",
    )
    parser.add_argument(
        "--skopeo", action="store_true", help="push by image id with skopeo (Docker pushes by name)"
    )

    validate.add_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    engine = Engine(arguments.engine)
    if arguments.skopeo and engine.name == "docker" and not shutil.which("skopeo"):
        raise UsageError("--skopeo needs skopeo on PATH, so nothing was pushed. Install it.")

    image = find_image(engine, arguments.image, arguments.to, arguments.platform)

    status = _validate_image(image, arguments)
    if status:
        print(f"NOT PUSHED  {image.destination}")
        return status

    print(f"pushing {image.id} as {image.destination}", flush=True)
    reference = push_image(engine, image, with_skopeo=arguments.skopeo)
    log.debug("Pushed %s", reference)
    print(f"PUSHED  {reference}", flush=True)

    try:
        arguments.outputs.write({OutputKind.DIGEST: f"{reference}\n".encode()})
        streams.require_written()
    except UsageError as error:
        # The exit status of a UsageError would say that nothing was pushed.
        raise TargetError(f"{reference} was pushed. {error}") from None

    return 0


def _validate_image(image: PinnedImage, arguments: argparse.Namespace) -> int:
    """Validate the image by its id, since its name may move, and return the exit status."""
    pinned_name = f"docker://{image.id}"
    # The report has the user's name for the image, so that it matches a report of `validate`.
    rename = partial(_rename_target, old_name=pinned_name, new_name=arguments.image)

    try:
        status = validate.validate_and_report(arguments, [pinned_name], rename_targets=rename)
        if status == 0:
            streams.require_written()
    except EnvcheckError as error:
        raise type(error)(f"{error}\nNothing was pushed.") from None

    return status


def _rename_target(report: Report, old_name: str, new_name: str) -> Report:
    findings = []
    for finding in report.findings:
        if finding.target == old_name:
            finding = replace(finding, target=new_name)
        if finding.subject == old_name:
            finding = replace(finding, subject=new_name)
        findings.append(finding)

    targets = tuple(replace(target, name=new_name) for target in report.targets)
    return replace(report, targets=targets, findings=tuple(findings))
