"""Plugins that are installed for one test, and the command that loads them."""

import os
import subprocess
import sys
import textwrap

DOC = "Summary.\n\nCause: Some.\n\nFix: Some."


def command(site, *words, module="envcheck"):
    env = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, words)], env=env, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def plugin(folder, source, entry="site_plugin"):
    info = folder / "site_plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: site-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[envcheck.plugins]\nsite = {entry}\n")
    (folder / "site_plugin.py").write_text(f"import envcheck\n{textwrap.dedent(source)}")
    return folder
