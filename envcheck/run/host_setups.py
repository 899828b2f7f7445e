"""Collects an image's facts once for each way in which the hosts start it."""

from dataclasses import replace

from envcheck.core.facts.target import Facts
from envcheck.core.plan import Plan
from envcheck.core.subjects.files import may_match_below
from envcheck.errors import TargetError, UnknownUser
from envcheck.matrix import Matrix
from envcheck.matrix.host_setup import HostSetup
from envcheck.model.host_setups import describe_setup, list_setups
from envcheck.model.platform_hosts import without_other_hosts
from envcheck.model.progress import Progress
from envcheck.targets.base import Target


def gather_for_setups(target: Target, plan: Plan, matrix: Matrix, progress: Progress) -> Facts:
    """Return the facts for the first set-up, which hold those for the others."""
    if not target.takes_host_setup:
        return target.gather(plan, progress)

    matrix = without_other_hosts(matrix, target.platform, target.other_platforms)
    plan = replace(plan, hosts=tuple(host for host in plan.hosts if host.name in matrix.hosts))

    setups = list_setups(matrix)
    first, *others = [_gather_with(target, plan, setup, progress) for setup in setups]
    return replace(first, for_other_setups=tuple(others))


def _gather_with(target: Target, plan: Plan, setup: HostSetup, progress: Progress) -> Facts:
    if not setup.fingerprint:
        return _gather(target, plan, progress)

    description = describe_setup(setup)
    env = {**plan.env, **setup.env}
    host_plan = replace(plan, user=setup.user, read_only=setup.read_only, env=env)

    progress(f"checking it {description}")
    try:
        facts = _gather_as_host_user(target, host_plan, progress)
    except TargetError as error:
        raise TargetError(f"{error} (A host starts it {description}.)") from None

    return replace(facts, setup=setup.fingerprint)


def _gather_as_host_user(target: Target, plan: Plan, progress: Progress) -> Facts:
    """Return the facts. If the image lacks the host's user, they say so and are its own user's."""
    try:
        return _gather(target, plan, progress)
    except UnknownUser:
        if not plan.user:
            raise

    facts = _gather(target, replace(plan, user=""), progress)
    return replace(facts, lacks_host_user=True)


def _gather(target: Target, plan: Plan, progress: Progress) -> Facts:
    """Return the facts, with a further search for the matrix's files where the job cannot look."""
    facts = target.gather(plan, progress)
    files = dict(facts.files)
    search_plan = replace(plan, tier="static", read_only=False)

    # A read-only container gets an empty /tmp, which covers the image's own.
    covered = [
        pattern
        for pattern, search in files.items()
        if plan.read_only and not search.matches and may_match_below(pattern, "/tmp")
    ]
    if covered:
        files.update(target.gather(replace(search_plan, files=tuple(covered)), progress).files)

    unseen = [pattern for pattern, search in files.items() if search.unseen and not search.matches]
    if unseen and facts.system.user:
        root_plan = replace(search_plan, user="0", files=tuple(unseen))
        for pattern, search in target.gather(root_plan, progress).files.items():
            files[pattern] = replace(search, is_hidden=bool(search.matches))

    return replace(facts, files=files)
