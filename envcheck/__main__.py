import sys

from envcheck.cli.main import main

sys.exit(main())
