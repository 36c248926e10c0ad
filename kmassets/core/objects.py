"""Object storage, through fsspec, with few requests. ``core.files`` is the way in for what may also be on a disk."""

import errno
import hashlib
import io
import os
import stat as modes
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from kmassets.core.addresses import SCHEMES, address_of
from kmassets.core.block_cache import BlockCache
from kmassets.core.errors import KmassetsError, import_extra

T = TypeVar("T")
BLOCK_BYTES = 2**22
_ASKED_SINGLY = 2  # Of a folder's objects, before the folder is listed, which tells of a thousand in a request.
_PAUSES = 0.2, 2.0  # Seconds between our attempts. Within each, the libraries retry what they know to be passing.
_BAD_CREDENTIALS = {"ExpiredToken", "InvalidAccessKeyId", "RequestTimeTooSkewed", "SignatureDoesNotMatch"}
_VERSION_KEYS = "ETag", "md5Hash", "etag", "blob_id", "xet_hash", "mtime", "created"


class StorageError(KmassetsError):
    """A store cannot be used at all. No file is to blame, so none is skipped for it."""


class Status(NamedTuple):
    """As much of ``os.stat_result`` as we use. An object's version stands in for its times and its inode."""

    st_mode: int
    st_size: int = 0
    version: int = 0
    """A number made of the store's own name for the content, such as an ETag."""

    @property
    def st_ino(self) -> int:
        """The version, which changes whenever the content does."""
        return self.version

    @property
    def st_mtime_ns(self) -> int:
        """The version, in place of the time of writing."""
        return self.version

    @property
    def st_ctime_ns(self) -> int:
        """The version, in place of the time of any change."""
        return self.version


FOLDER = Status(modes.S_IFDIR)


@dataclass
class _Folder:
    entries: dict[str, Status | None] = field(default_factory=dict)
    is_whole: bool = False


_folders: dict[str, _Folder] = {}
_asked: Counter[str] = Counter()
blocks = BlockCache()
_last = threading.local()  # Many threads in as many places of an archive would push out each other's blocks.
_guard = threading.Lock()
_turns = [threading.RLock() for _ in range(256)]  # Threads that want the same thing wait for one request.


def forget(*folders: str) -> None:
    """Drop what is remembered of these prefixes, or of all. Each command, call and run starts with this."""
    with _guard:
        for folder in folders:
            _folders.pop(folder, None)
            del _asked[folder]
        for known in () if folders else (_folders, _asked, blocks):
            known.clear()
    vars(_last).clear()


def forget_about(*names: object) -> None:
    """Drop what is remembered of any addresses among ``names``. A server must see objects as they are now."""
    addresses = (address_of(name) for name in names if isinstance(name, str | os.PathLike))
    if folders := {address.rpartition("/")[0] for address in addresses if address}:
        forget(*folders)


def request(address: str, call: Callable[[Any, str], T]) -> T:
    """``call(file system, path)``, repeated if the connection fails, and with a short error if that does not help."""
    scheme, _, path = address.partition("://")
    if ":" in path.partition("/")[0]:
        raise StorageError(f"{scheme}://...: the address holds a key or a port. Give them as docs/storage.md says.")
    system = _file_system(scheme)
    for pause in (*_PAUSES, None):
        try:
            return call(system, path)
        except (FileNotFoundError, PermissionError) as error:
            raise _refusal(address, error) from None  # The store's own words may quote the key.
        except KmassetsError:
            raise
        except Exception as error:  # noqa: BLE001 (each library has its own, with no common base)
            kind = type(error.__cause__ or error).__name__
            if "Credential" in kind or "Profile" in kind:
                cause = f"no usable credentials were found ({kind}). Give them as docs/storage.md says"
                raise StorageError(f"{address}: {cause}.") from None
            if pause is None:
                remedy = "Check the address, the network and the endpoint, then run again: finished work is kept"
                raise StorageError(f"{address}: the request failed ({kind}). {remedy}.") from None
            time.sleep(pause)
    raise AssertionError


def _refusal(address: str, error: OSError) -> Exception:
    """An ``OSError`` if it concerns this object alone, and a ``StorageError`` if every object would meet it."""
    answer = getattr(error.__cause__, "response", None)
    code = answer.get("Error", {}).get("Code") if isinstance(answer, dict) else None
    if code == "NoSuchBucket":
        return StorageError(f"{address}: there is no such bucket. Check its name and the endpoint.")
    if code in _BAD_CREDENTIALS:
        cause = f"the credentials are wrong or have expired ({code})"
        return StorageError(f"{address}: {cause}. Renew them and run again: finished work is kept.")
    if isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, "Access denied, or the credentials are wrong", address)
    return FileNotFoundError(errno.ENOENT, "No such object", address)


def _file_system(scheme: str) -> Any:  # noqa: ANN401
    import fsspec

    if scheme not in fsspec.registry:
        library, extra = SCHEMES[scheme]
        import_extra(library, extra=extra)
    return fsspec.filesystem(scheme)


def _status(info: Mapping[str, Any]) -> Status:
    if info["type"] == "directory":
        return FOLDER
    tag = next((info[key] for key in _VERSION_KEYS if info.get(key)), None) or time.time_ns()
    digest = hashlib.blake2b(str(tag).strip('"').encode(), digest_size=8).digest()
    return Status(modes.S_IFREG, info["size"], int.from_bytes(digest) >> 1 or 1)


def _info(system: Any, path: str) -> Mapping[str, Any]:  # noqa: ANN401
    system.invalidate_cache(path)  # The libraries remember listings for as long as the process lives.
    info: Mapping[str, Any] = system.info(path)
    return info


def look(address: str) -> Status | None:
    """Ask the store for an object's size and version. None means that there is no such object."""
    try:
        return _status(request(address, _info))
    except FileNotFoundError:
        return None


def stat(address: str) -> Status:
    """An object's size and version, as remembered from the first request about it or its prefix."""
    parent, _, name = address.rpartition("/")
    folder = _folders.setdefault(parent, _Folder())
    if name not in folder.entries and not folder.is_whole:
        with _turns[hash(parent) % len(_turns)]:
            _asked[parent] += 1
            if _asked[parent] == _ASKED_SINGLY + 1 and not parent.endswith("/"):
                try:
                    names_in(parent)
                except OSError:  # One may be allowed to read objects and not to list them.
                    folder.is_whole = False
        if name not in folder.entries and not folder.is_whole:
            folder.entries[name] = look(address)
    if status := folder.entries.get(name):
        return status
    raise FileNotFoundError(errno.ENOENT, "No such object", address)


def file_at(address: str) -> Status | None:
    """``stat``, or None where there is no object."""
    try:
        status = stat(address)
    except FileNotFoundError:
        return None
    return None if status == FOLDER else status


def names_in(address: str) -> list[str]:
    """The objects and prefixes directly under a prefix."""
    folder = _folders.setdefault(address, _Folder())
    if not folder.is_whole:
        for name, status in _listed(address, deep=False):
            if status != FOLDER or not folder.entries.get(name):
                folder.entries[name] = status
        folder.is_whole = True
    return [name for name, status in list(folder.entries.items()) if status]


def under(address: str) -> Iterator[str]:
    """The path from a prefix of every object below it, in no order."""
    seen = {address: _folders.setdefault(address, _Folder())}
    for path, status in _listed(address, deep=True):
        parent, _, name = f"{address}/{path}".rpartition("/")
        entry = status
        while parent not in seen:
            seen[parent] = _folders.setdefault(parent, _Folder())
            seen[parent].entries.setdefault(name, entry)
            (parent, _, name), entry = parent.rpartition("/"), FOLDER
        seen[parent].entries.setdefault(name, entry)
        yield path
    for folder in seen.values():
        folder.is_whole = True


def _listed(address: str, *, deep: bool) -> Iterator[tuple[str, Status]]:
    for path, info in (_s3_pages if address.startswith("s3:") else _whole_listing)(address, deep=deep):
        if path and not path.endswith("/"):  # Consoles make an empty object to stand for a folder.
            yield path, _status(info)


def _whole_listing(address: str, *, deep: bool) -> Iterator[tuple[str, Mapping[str, Any]]]:
    def ask(system: Any, path: str) -> list[tuple[str, Mapping[str, Any]]]:  # noqa: ANN401
        own = _info(system, path)["name"].rstrip("/") + "/"
        found = system.find(path, detail=True).values() if deep else system.ls(path, detail=True)
        return [(info["name"].removeprefix(own), info) for info in found if info["name"].startswith(own)]

    with suppress(FileNotFoundError):  # As in S3, where an empty prefix is no error.
        yield from request(address, ask)


def _s3_pages(address: str, *, deep: bool) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """List a prefix a page at a time. s3fs's own listing holds all pages, at over a kilobyte an object."""
    bucket, _, key = address.removeprefix("s3://").partition("/")
    asked = {"Bucket": bucket, "Prefix": (prefix := key and f"{key}/"), "Delimiter": "" if deep else "/"}
    while True:
        page = request(address, lambda system, _: system.call_s3("list_objects_v2", **asked, **system.req_kw))
        for own in page.get("Contents", ()):
            yield own["Key"][len(prefix) :], {"type": "file", "size": own["Size"], "ETag": own["ETag"]}
        for own in page.get("CommonPrefixes", ()):
            yield own["Prefix"][len(prefix) : -1], {"type": "directory"}
        if not page.get("IsTruncated"):
            return
        asked["ContinuationToken"] = page["NextContinuationToken"]


def fetch(address: str, status: Status, start: int, stop: int) -> bytes:
    """Some bytes of an object, in one request."""

    def ask(system: Any, path: str) -> bytes:  # noqa: ANN401
        if address.startswith("s3:"):  # Its answer says which version the bytes are of.
            from fsspec.asyn import sync

            bucket, _, key = path.partition("/")
            span = f"bytes={start}-{stop - 1}"
            answer = system.call_s3("get_object", Bucket=bucket, Key=key, Range=span, **system.req_kw)
            data: bytes = sync(system.loop, answer["Body"].read)
            version = _status({"type": "file", "size": 0, "ETag": answer["ETag"]}).version
        else:
            data, version = system.cat_file(path, start=start, end=stop), status.version
        if version != status.version or len(data) != stop - start:
            forget()
            raise StorageError(f"{address}: it was replaced during this run. Run again: finished work is kept.")
        return data

    return request(address, ask)


def _block(address: str, status: Status, start: int) -> bytes:
    key = address, status.version, start
    if getattr(_last, "key", None) == key:
        return cast("bytes", _last.data)
    with _turns[hash(key) % len(_turns)]:
        data = blocks.get(key) or fetch(address, status, start, min(start + BLOCK_BYTES, status.st_size))
        blocks.put(key, data)
    _last.key, _last.data = key, data
    return data


class Reader(io.RawIOBase):
    """An object as a file."""

    def __init__(self, address: str) -> None:
        self._failure: StorageError | None = None
        self.name, self._status, self._position = address, stat(address), 0
        if self._status == FOLDER:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), address)
        self._block, self._start, self._data = partial(_block, address, self._status), -1, b""

    def readable(self) -> bool:
        """Objects can always be read, and from any position."""
        return True

    seekable = readable

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        """Move without a request."""
        self._position = max(0, position + (0, self._position, self._status.st_size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:  # noqa: ANN401
        """Fill the buffer, but not beyond the end of the current block."""
        if self._position >= self._status.st_size:
            return 0
        start = self._position - (within := self._position % BLOCK_BYTES)
        if start != self._start:
            try:
                self._data, self._start = self._block(start), start
            except StorageError as error:
                self._failure = error
                raise
        part = memoryview(self._data)[within : within + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        """Close, and raise any failed read again: a decoder in C takes one for the end of the file."""
        super().close()
        failure, self._failure, self._data = self._failure, None, b""
        if failure:
            raise failure
