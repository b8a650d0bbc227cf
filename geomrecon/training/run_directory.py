"""A run's directory: it belongs to one run, and to one process at a time."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geomrecon.models.weights import WEIGHTS_NAME
from geomrecon.training.config import Config, flatten_config
from geomrecon.training.config_files import CONFIG_NAME, load_config, save_config
from geomrecon.training.paths import expand_path, list_paths, map_paths
from geomrecon.training.run_state import (
    STATE_NAME,
    RunState,
    compute_locations,
    read_run_state,
    write_run_state,
)
from geomrecon.training.unused_settings import DERIVED_SETTINGS, Settings, find_unused_by_models

CHECKPOINT_NAME = "checkpoint.safetensors"
RUN_FILE_NAMES = (CONFIG_NAME, STATE_NAME, CHECKPOINT_NAME, WEIGHTS_NAME)
LOCK_NAME = ".geomrecon.lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an operating-system lock, which ends with this process even if it is killed.

    A directory that is created here and remains empty is removed again.
    """
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_NAME, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise RuntimeError(
            f"another process is training in {directory}; wait for it, or choose another directory"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if is_new and [path.name for path in directory.iterdir()] == [LOCK_NAME]:
                (directory / LOCK_NAME).unlink()
                directory.rmdir()
        lock.release()


class RunDirectory:
    """Compares a run with the one that `path` holds, and records it there.

    Args:
        path: The directory. It need not exist.
        config: The run's validated configuration.
    """

    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config = path, config
        self.config_path, self.weights_path = path / CONFIG_NAME, path / WEIGHTS_NAME
        self.checkpoint_path = path / CHECKPOINT_NAME
        self._has_recorded = False

    @property
    def has_weights(self) -> bool:
        return self.weights_path.exists() or self.checkpoint_path.exists()

    def check_settings(self, *, has_inputs: bool = True) -> None:
        """Raise if the directory holds another run, or files that this run would overwrite.

        Paths are compared only if the inputs cannot be compared by their fingerprints.
        """
        state = read_run_state(self.path)
        if not self.config_path.exists():
            pictures = self.path.glob(f"pictures/{'[0-9]' * 7}.png")
            for path in (self.weights_path, self.checkpoint_path, *pictures):
                if path.exists():
                    raise ValueError(
                        f"{self.path} holds {path.relative_to(self.path)} but no {CONFIG_NAME}; "
                        "choose another directory"
                    )
            return
        recorded_state = self._read_binding_state()
        has_fingerprints = bool(has_inputs and recorded_state and recorded_state.fingerprints)
        if recorded_state:
            self._compare_settings(recorded_state.settings, compare_paths=False)
        if recorded_state or not (state and state.owns_config):
            stored_settings = flatten_config(load_config(self.config_path))
            self._compare_settings(stored_settings, compare_paths=not has_fingerprints)

    def check_fingerprints(self, fingerprints: Mapping[str, str]) -> None:
        """Raise if a split or an initial weights file differs from the recorded one."""
        state = self._read_binding_state()
        if state is None or not state.fingerprints:
            return
        for name in state.fingerprints | dict(fingerprints):
            if state.fingerprints.get(name) != fingerprints.get(name):
                raise ValueError(
                    f"{name} has changed since the run in {self.path} started (its classes, "
                    "records or file contents); restore it, choose another directory, or delete "
                    f"{STATE_NAME} to resume with the change"
                )

    @contextmanager
    def record_attempt(self) -> Iterator[None]:
        """Record a new run before any slow work, and what remains of it if the block raises."""
        state = self._read_binding_state()
        has_started = self.has_weights or bool(state and state.fingerprints)
        had_config = self.config_path.exists()
        for temporary_path in self.path.glob(".geomrecon-*.safetensors"):  # Left by a killed write.
            temporary_path.unlink()
        try:
            if not has_started:
                self.record_run({})
            yield
        except Exception:
            # A rejected attempt to resume has recorded nothing, and leaves the run as it was.
            has_failed = self._has_recorded and not self.has_weights
            state = read_run_state(self.path) if has_failed else None
            if state and (state.fingerprints or had_config):
                write_run_state(self.path, state.model_copy(update={"has_failed": True}))
            elif state:
                self.config_path.unlink()
                (self.path / STATE_NAME).unlink()
            raise

    def record_run(self, fingerprints: Mapping[str, str]) -> None:
        """Write config.yaml first: that file alone lets the run resume."""
        state = read_run_state(self.path)
        owns_config = not self.config_path.exists() or (
            state.owns_config if state else self.checkpoint_path.exists()
        )
        if owns_config:
            save_config(self.config_path, self.config)
        settings = flatten_config(self.config)
        locations = state.locations if state else {}
        state = RunState(
            format="geomrecon run",
            format_version=1,
            settings=settings,
            fingerprints=dict(fingerprints),
            locations=locations | compute_locations(list_paths(settings), self.path),
            owns_config=owns_config,
        )
        write_run_state(self.path, state)
        self._has_recorded = True

    def _read_binding_state(self) -> RunState | None:
        """The state, unless it is that of a failed attempt or of a deleted run."""
        state = read_run_state(self.path)
        if state is None or not self.config_path.exists():
            return None
        return None if state.has_failed and not self.has_weights else state

    def _compare_settings(self, stored_settings: Settings, compare_paths: bool) -> None:
        settings = flatten_config(self.config)
        unused_names = {*find_unused_by_models([self.config.model.name]), *DERIVED_SETTINGS}
        for name, value in settings.items():
            if not name.startswith(("model.", "data.", "train.")) or name in unused_names:
                continue
            stored_value = stored_settings.get(name, value)
            if not _is_same_value(name, stored_value, value, compare_paths):
                raise ValueError(
                    f"{self.path} holds a run with {name} = {stored_value!r}, not {value!r}; "
                    "choose another directory, or delete this one"
                )


def _is_same_value(name: str, stored_value: Any, value: Any, compare_paths: bool) -> bool:
    """Paths may differ in spelling or, if the stored one no longer exists, in location."""
    stored, current = {name: stored_value}, {name: value}
    if map_paths(stored, lambda _: "") != map_paths(current, lambda _: ""):
        return False
    stored_paths, paths = (
        [os.path.realpath(expand_path(path)) for path in list_paths(settings)]
        for settings in (stored, current)
    )
    return not compare_paths or all(
        stored_path == path or not Path(stored_path).exists()
        for stored_path, path in zip(stored_paths, paths, strict=True)
    )
