"""Runs code in a new interpreter."""

import os
import subprocess
import sys


def run_python(script, folder=None, **environment):
    """What the script printed. It must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
