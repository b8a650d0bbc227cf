from types import SimpleNamespace

import pytest

from geomrecon.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return command


@pytest.fixture
def refusal(run):
    """Runs a command line that must fail with one line, and returns that line."""

    def command(*words):
        done = run(*words)
        assert done.status in (1, 2) and not done.out
        assert done.err.startswith("geomrecon: error: ") and done.err.count("\n") == 1
        return done.err

    return command
