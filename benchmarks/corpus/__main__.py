"""Real stacks, healthy and broken, at the tiers static and exec.

Exits 1 on a false alarm, a miss or a wrong first cause.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from benchmarks.corpus import parts, score
from benchmarks.corpus.stacks import STACKS
from benchmarks.corpus.trial import try_stack

TOOLS = ("bwrap", "micromamba", "mmdebstrap", "uv")


def main():
    options, chosen = _arguments()
    options.results.mkdir(parents=True, exist_ok=True)
    records = {}
    for index, stack in enumerate(chosen):
        path = options.results / f"{stack.name}.json"
        if not (options.resume and path.exists()):
            earlier = json.loads(path.read_text()) if options.keep_judge and path.exists() else None
            path.write_text(json.dumps(try_stack(stack, options.only, earlier), indent=1))
            if options.drop:
                parts.drop(keep=[later.wheels for later in chosen[index + 1 :] if later.wheels])
        records[stack] = json.loads(path.read_text())
    missed = [miss for stack, record in records.items() for miss in score.misses(stack, record)]
    print("", score.table(records), "", *(f"MISS {miss}" for miss in missed), sep="\n")
    return int(bool(missed))


def _arguments():
    stacks = {stack.name: stack for stack in STACKS}
    parser = argparse.ArgumentParser(prog="nox -s corpus --", description=__doc__)
    parser.add_argument(
        "stacks", nargs="*", metavar="STACK", help=f"any of {', '.join(stacks)}; by default all"
    )
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="only the breakages whose names match"
    )
    parser.add_argument(
        "--drop", action="store_true", help="delete each stack's files once it is done"
    )
    parser.add_argument(
        "--resume", action="store_true", help="keep the results that are already there"
    )
    parser.add_argument(
        "--keep-judge",
        action="store_true",
        help="keep the judge's verdicts, and run envcheck again",
    )
    parser.add_argument(
        "--results", type=Path, default=Path("reports/corpus"), metavar="DIR", help="%(default)s"
    )
    options = parser.parse_args()
    for name in set(options.stacks) - set(stacks):
        parser.error(f"there is no stack {name}; there are {', '.join(stacks)}")
    for tool in (tool for tool in TOOLS if not shutil.which(tool)):
        parser.error(f"{tool} is not on PATH")
    return options, [stacks[name] for name in options.stacks or stacks]


if __name__ == "__main__":
    sys.exit(main())
