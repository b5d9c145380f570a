"""Machine code on disk. A damaged entry, or a folder that cannot be used, is only a miss."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32


def key(*parts: object) -> str:
    """`parts` are all that the code depends on, apart from the backends' own source."""
    return hashlib.sha256(repr((_own_source(), parts)).encode()).hexdigest()


def look_up(key: str) -> bytes | None:
    folder = _folder()
    return _read(folder / key) if folder else None


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    if content := look_up(key):
        return content
    content = build()
    if folder := _folder():
        with contextlib.suppress(OSError):
            _write(folder / key, content)
    return content


@cache
def _own_source() -> str:
    """Intrinsics are not part of a kernel's text, so any change to them must change the key."""
    backends = Path(__file__).parent
    folders = (backends, backends.parent / "compiler" / "ir" / "operations")
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _folder() -> Path | None:
    root = os.environ.get("HETERO_CACHE_DIR") or platformdirs.user_cache_dir("hetero")
    folder = Path(root).expanduser() / "kernels"
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    # Whoever can write here can run code in this process.
    is_private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if is_private else None


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content = entry[_DIGEST_BYTES:]
    return content if entry[:_DIGEST_BYTES] == _checksum(path, content) else None


def _write(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path, content) + content)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
