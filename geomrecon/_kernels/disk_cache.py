"""Stores compiled functions on disk. This is the only module that uses Numba's private API.

Numba's own storage maps signatures to numbered files through an index, without a lock or a
checksum. Concurrent writers can therefore pair a signature with another's machine code, and a
damaged file fails every later call. It also ignores edits to the helpers that a function inlines.

Here each signature has one file, with a checksum over its contents, the kernels' sources and the
library versions. A file that fails the check is a cache miss, and is replaced.
"""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from geomrecon._files import write_atomically

_CHECKSUM_SIZE = hashlib.sha256().digest_size
_BUILD_DIGEST = hashlib.sha256(
    f"{numba.__version__} {llvmlite.__version__} {np.__version__}".encode()
    + b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()


def enable_disk_cache(dispatcher: Any) -> bool:
    """Cache `dispatcher`'s compiled code on disk, and return whether that is possible.

    It is not if no cache directory is writable (`RuntimeError`) or if Numba's private API has
    changed (the other exceptions). Each process then compiles the function in memory.
    """
    try:
        from numba.core.caching import FunctionCache
        from numba.core.serialize import dumps

        cache = FunctionCache(dispatcher.py_func)
        path_prefix = Path(cache.cache_path, cache._impl.filename_base)
        storage = _ChecksumStorage(path_prefix, cache._cache_file._source_stamp, dumps)
    except (AttributeError, ImportError, RuntimeError, TypeError):
        return False
    save_overload = cache.save_overload

    def save_if_writable(*arguments: Any) -> None:
        with suppress(OSError):  # The compiled function is already usable in this process.
            save_overload(*arguments)

    cache._cache_file, cache.save_overload = storage, save_if_writable
    dispatcher._cache = cache
    return True


class _ChecksumStorage:
    """Replaces `numba.core.caching.IndexDataCacheFile` for one function."""

    def __init__(self, path_prefix: Path, source_stamp: object, serialize: Any) -> None:
        self._path_prefix, self._source_stamp = path_prefix, source_stamp
        self._serialize = serialize

    def load(self, key: object) -> Any:
        try:
            contents = self._get_path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = contents[:_CHECKSUM_SIZE], contents[_CHECKSUM_SIZE:]
        return pickle.loads(payload) if checksum == self._compute_checksum(key, payload) else None

    def save(self, key: object, compile_result: object) -> None:
        payload = self._serialize(compile_result)
        write_atomically(self._get_path(key), self._compute_checksum(key, payload) + payload)

    def _get_path(self, key: object) -> Path:
        """`key` holds the signature, the processor's features and a hash of the bytecode."""
        key_digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return Path(f"{self._path_prefix}.{key_digest[:16]}.nbc")

    def _compute_checksum(self, key: object, payload: bytes) -> bytes:
        return hashlib.sha256(
            repr((_BUILD_DIGEST, self._source_stamp, key)).encode() + payload
        ).digest()
