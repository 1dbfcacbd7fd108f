"""A location, local or on S3. This is the one place that builds a file system."""

import errno
import fcntl
import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir
from typing import IO, Any

import fsspec

from cineloop.errors import (
    FORBIDDEN,
    MISSING,
    WRONG_PATH,
    CineloopError,
    InputError,
    UnreadableFile,
    disk_full,
    is_disk_full,
    without_secrets,
)

S3 = "s3://"
UNFINISHED, DRAFT = ".cineloop-unfinished-", ".draft"
S3_LIMITS = {"connect_timeout": 5, "read_timeout": 30, "retries": {"max_attempts": 2, "mode": "standard"}}
# S3's codes that concern one object. Wrong keys and a missing bucket have others.
ONE_OBJECT = {"NoSuchKey", "404", "AccessDenied", "403", "InvalidObjectState"}

log = logging.getLogger(__name__)


def absolute(location: str | os.PathLike[str]) -> str:
    """The same place from any working directory."""
    text = os.fspath(location)
    if text.startswith(S3):
        return text.rstrip("/")
    if "://" in text:
        raise InputError(f"{text} is neither a local path nor an s3:// URI.")
    return str(Path(text).expanduser().resolve())


def local_folder(location: str | os.PathLike[str]) -> Path:
    if (place := absolute(location)).startswith(S3):
        raise InputError(
            f"{place} is on S3, and this writes to the local disk. Give a local path, and copy it afterwards."
        )
    return Path(place)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A draft of a new or empty local folder. It is moved into place at the end, so Ctrl-C leaves the folder empty."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(not entry.name.startswith(UNFINISHED) for entry in folder.iterdir()):
            raise InputError(f"{folder} is not empty, and its files are left as they are. Give a new or empty folder.")
        for leftover in folder.iterdir():  # of a run that was killed
            shutil.rmtree(leftover)
        draft = TemporaryDirectory(dir=folder, prefix=UNFINISHED)
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(folder) from None
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give a new or empty folder.") from None
    with draft:
        yield Path(draft.name)
        for entry in sorted(Path(draft.name).iterdir()):
            entry.rename(folder / entry.name)


@contextmanager
def writing(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A local file that appears whole, and safe from a power cut, or leaves what was there."""
    log.debug("Writing %s", path)
    with Store(str(path)).errors(), _draft(path, os.replace, mode) as file:
        yield file


def write_file(path: Path, content: bytes, mode: int = 0o666) -> Path:
    with writing(path, mode) as file:
        file.write(content)
    return path


def sync(path: Path) -> None:
    """Put a file or a tree that a library wrote on the disk, with its name."""
    for each in [*path.rglob("*"), path, path.parent]:
        _fsync(each)


def _fsync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # some network file systems cannot sync a folder, and a drop box cannot be opened
        if not (path.is_dir() and error.errno in (errno.EINVAL, errno.ENOTSUP, errno.EACCES)):
            raise


def _make_folder(folder: Path) -> None:
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        _fsync(each.parent)


@contextmanager
def _draft(path: Path, publish: Callable[[Path, Path], None], mode: int = 0o666) -> Iterator[IO[bytes]]:
    _make_folder(path.parent)
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            with suppress(OSError):  # a file that is replaced stays as private as it was
                shutil.copymode(path, draft)
            with suppress(OSError):  # this tells it from one that a kill has left
                fcntl.flock(file, fcntl.LOCK_EX)
            with open(file.fileno(), "wb", closefd=False) as content:  # which the caller may close
                yield content
            os.fsync(file.fileno())
            publish(draft, path)
        _fsync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _s3_response(error: BaseException) -> dict[str, Any]:
    return getattr(error.__cause__, "response", None) or {}


def file_system(location: str) -> fsspec.AbstractFileSystem:
    """S3 is reached as the AWS_* variables say. Listings are not cached, since another ingest may be writing."""
    if not location.startswith(S3):
        return fsspec.filesystem("file")
    store = fsspec.filesystem(
        "s3",
        endpoint_url=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
        config_kwargs=S3_LIMITS,
        use_listings_cache=False,
        default_cache_type="none",
    )
    store.retries = 2
    return store


@dataclass(frozen=True)
class Store:
    """Files under one absolute location. A file appears whole or not at all, and is then safe from a power cut."""

    location: str

    @property
    def is_local(self) -> bool:
        return not self.location.startswith(S3)

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return file_system(self.location)

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def names(self, folder: str, suffix: str) -> list[str]:
        with self.errors():
            try:
                paths = self.fs.ls(self.path(folder), detail=False)
            except (FileNotFoundError, NotADirectoryError):
                self.exists()  # which tells a missing bucket from an empty folder
                return []
        return sorted(f"{folder}/{path.rpartition('/')[2]}" for path in paths if path.endswith(suffix))

    def exists(self) -> bool:
        """Whether a file or a folder is there. A missing bucket is an error."""
        if self.is_local:
            return os.access(self.location, os.R_OK)
        bucket, key, _ = self.fs.split_path(self.location)
        with self.errors():  # a listing, because a refused HEAD request does not say why
            first = partial(self.fs.call_s3, "list_objects_v2", Bucket=bucket, MaxKeys=1)
            if first(Prefix=key and f"{key}/").get("Contents"):
                return True
            return any(each["Key"] == key for each in first(Prefix=key).get("Contents", []))

    def has(self, name: str) -> bool:
        return Store(self.path(name)).exists()

    def walk(self, folder: str = "") -> list[str]:
        """The names of all files in a folder, at any depth."""
        root = self.location.removeprefix(S3)
        with self.errors():
            paths = self.fs.find(self.path(folder).rstrip("/"))
        return sorted(path.removeprefix(f"{root}/") for path in paths if not path.endswith("/"))

    def make(self) -> None:
        """Fail now if nothing can be written here. A bucket is never made."""
        with self.errors():
            if self.is_local:
                _make_folder(Path(self.location))
                TemporaryFile(dir=self.location).close()
            else:
                self.exists()

    def fetch(self, name: str, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._errors_of(name):
            self.fs.get_file(self.path(name), str(path))
        return path

    @contextmanager
    def local_copy(self, name: str) -> Iterator[str]:
        with TemporaryDirectory() as folder:
            yield str(self.fetch(name, Path(folder, f"copy-{Path(name).name[-60:]}")))

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        with self._errors_of(name), self.fs.open(self.path(name), "rb") as file:
            yield file

    def read(self, name: str) -> bytes:
        with self._errors_of(name):
            return self.fs.cat_file(self.path(name))

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        log.debug("Writing %s", self.path(name))
        with self.errors():
            if self.is_local:
                with _draft(Path(self.path(name)), os.replace) as file:
                    yield file
                return
            upload = self.fs.open(self.path(name), "wb", block_size=16 * 2**20)
            try:
                yield upload
            except BaseException:
                upload.discard()
                upload.closed = True  # or closing would upload the part that was written
                raise
            upload.close()

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists. Of several writers at once, exactly one gets True."""
        log.debug("Creating %s", self.path(name))
        with self.errors(), suppress(FileExistsError):
            if not self.is_local:
                return self._create_object(name, content)
            with _draft(Path(self.path(name)), os.link) as file:
                file.write(content)
            return True
        return False

    def _create_object(self, name: str, content: bytes) -> bool:
        """412 says that the object exists. 409 says that a rival is writing it, who may yet fail."""
        for pause in (0, 0.1, 0.3, 1, 3):
            time.sleep(pause)
            try:
                self.fs.pipe_file(self.path(name), content, mode="create")
                return True
            except OSError as error:
                status = _s3_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
                if status not in (409, 412):
                    raise
                if status == 412:
                    break
        return False

    def remove(self, name: str) -> bool:
        """Whether the file is gone. Some keys may write but not delete."""
        log.debug("Removing %s", self.path(name))
        with self.errors(), suppress(FileNotFoundError):
            try:
                self.fs.rm_file(self.path(name))
            except PermissionError:
                return False
            if self.is_local:
                _fsync(Path(self.path(name)).parent)
        return True

    def erase(self, name: str) -> None:
        """Where a file may not be deleted, it is emptied."""
        if not self.remove(name):
            self.write(name, b"")

    def remove_abandoned_drafts(self) -> None:
        """What killed writers left. Drafts are local: S3 keeps an unfinished upload out of sight."""
        with self.errors():
            for draft in Path(self.location).rglob(f"*{DRAFT}") if self.is_local else ():
                with suppress(FileNotFoundError, IsADirectoryError, BlockingIOError), draft.open("rb+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    draft.unlink()

    @contextmanager
    def _errors_of(self, name: str) -> Iterator[None]:
        with self.errors():
            try:
                yield
            except (FileNotFoundError, PermissionError) as error:
                if _s3_response(error).get("Error", {}).get("Code", "404") not in ONE_OBJECT:
                    raise
                cause = MISSING if isinstance(error, FileNotFoundError) else FORBIDDEN
                message = f"Cannot read {self.path(name)}: {cause}. Restore it, or check its permissions."
                raise UnreadableFile(message, cause) from None

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn a failure of the disk or the service into a message that names the place."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "aio")):
                raise
            if is_disk_full(error):
                raise disk_full(self.location if self.is_local else gettempdir()) from None
            check = "the path and its permissions" if self.is_local else "the bucket, AWS_ENDPOINT_URL and the AWS keys"
            cause = f"{error.strerror}." if self.is_local and isinstance(error, OSError) and error.strerror else error
            message = f"Cannot use {self.location}: {cause}\nCheck {check}, then run this again."
            is_wrong_path = self.is_local and getattr(error, "errno", None) in WRONG_PATH
            raise (InputError if is_wrong_path else CineloopError)(without_secrets(message)) from None
