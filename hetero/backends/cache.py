"""The disk cache, which holds compiled kernels and their machine code, in a file for each key.

It never raises an error. A damaged entry, or a folder that cannot be used, only counts as a miss.
"""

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
    """`parts` must be all that an entry depends on, apart from hetero's own source."""
    return hashlib.sha256(repr((_own_source(), parts)).encode()).hexdigest()


def look_up(key: str) -> bytes | None:
    folder = _folder()
    return _read(folder / key) if folder else None


def store(key: str, content: bytes) -> None:
    if folder := _folder():
        with contextlib.suppress(OSError):
            _write(folder / key, content)


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry's content. If there is none, `build` makes it and it is stored."""
    if not (content := look_up(key)):
        store(key, content := build())
    return content


@cache
def _own_source() -> str:
    """A hash of all of hetero, since a change anywhere in it may change what a kernel becomes."""
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parent.parent)):
        for name in sorted(names):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def _folder() -> Path | None:
    root = os.environ.get("HETERO_CACHE_DIR") or platformdirs.user_cache_dir("hetero")
    folder = Path(root).expanduser() / "kernels"
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    # Entries are code, so anyone else who could write here could run code in this process.
    is_private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if is_private else None


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name too, so that an entry which was copied over another is refused."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content = entry[_DIGEST_BYTES:]
    return content if entry[:_DIGEST_BYTES] == _checksum(path, content) else None


def _write(path: Path, content: bytes) -> None:
    """The file appears in one step, so another process never reads half of it."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path, content) + content)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
