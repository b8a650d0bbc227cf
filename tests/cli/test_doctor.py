"""The commands that must work on a broken installation."""

import os
import subprocess
import sys

import pytest


def run_with_fake(folder, package, source, *words):
    (folder / f"{package}.py").write_text(source)
    return subprocess.run(
        [sys.executable, "-m", "geomrecon", *words],
        env={**os.environ, "PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def statuses(report):
    return {line[5:20].strip(): line[:5].strip() for line in report.split("\n\n")[0].splitlines()}


def test_a_sound_installation():
    done = subprocess.run(
        [sys.executable, "-m", "geomrecon", "doctor"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and set(statuses(done.stdout).values()) == {"ok"}, done.stdout
    assert "tuned (Numba)" in done.stdout and "Nothing to fix" in done.stdout


@pytest.mark.parametrize(
    ("package", "source", "cause"),
    [
        ("torch", "raise ModuleNotFoundError('No module named torch')", "No module named torch"),
        ("pytorch3d", "raise ImportError('undefined symbol: _ZN3c10')", "undefined symbol"),
        ("pytorch3d", "import os; os.kill(os.getpid(), 9)", "it crashed Python"),
    ],
)
def test_a_broken_package_is_named_with_its_fix(tmp_path, package, source, cause):
    done = run_with_fake(tmp_path, package, source, "doctor")
    found = statuses(done.stdout)
    assert (done.returncode, done.stderr) == (1, "")
    assert [name for name, status in found.items() if status == "FAIL"] == [package]
    assert found["cpu kernels"] == "skip"
    assert cause in done.stdout and "prebuilt" in done.stdout.split("To fix:")[1]


def test_doctor_names_numba_disable_jit(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    # Without torch the slow checks are skipped.
    report = run_with_fake(tmp_path, "torch", "raise ImportError", "doctor").stdout
    assert statuses(report)["numba jit"] == "FAIL" and "unset NUMBA_DISABLE_JIT" in report


def test_without_torch_help_works_and_commands_point_to_doctor(tmp_path):
    def run(*words):
        return run_with_fake(tmp_path, "torch", "raise ImportError('no torch.')", *words)

    for words in ([], ["snap"], ["compare"], ["voxelize"], ["doctor"]):
        done = run(*words, "--help")
        assert done.returncode == 0 and done.stdout.startswith("usage: geomrecon")
    done = run("compare", "a.obj", "b.obj")
    assert done.returncode == 1
    assert done.stderr == "geomrecon: error: no torch. Run `geomrecon doctor`.\n"
