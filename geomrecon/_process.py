"""Tells a forked child from the process that imported the package."""

import os

_IMPORTING_PROCESS = os.getpid()


def is_forked() -> bool:
    return os.getpid() != _IMPORTING_PROCESS
