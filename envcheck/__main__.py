"""Lets `python -m envcheck` run the command."""

import sys

from envcheck.cli.main import main

sys.exit(main())
