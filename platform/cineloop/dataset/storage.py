"""A location, local or on S3. This is the one place that builds a file system."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import fsspec

from cineloop.errors import WRONG_PATH, CineloopError, InputError, without_secrets

S3 = "s3://"
UNFINISHED = ".cineloop-unfinished-"
S3_LIMITS = {"connect_timeout": 5, "read_timeout": 30, "retries": {"max_attempts": 2, "mode": "standard"}}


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
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give a new or empty folder.") from None
    with draft:
        yield Path(draft.name)
        for entry in sorted(Path(draft.name).iterdir()):
            entry.rename(folder / entry.name)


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
    """Files under one absolute location. A file appears whole or not at all."""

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
            return bool(self.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents"))

    def make(self) -> None:
        """Fail now if nothing can be written here. A bucket is never made."""
        with self.errors():
            if self.is_local:
                Path(self.location).mkdir(parents=True, exist_ok=True)
                TemporaryFile(dir=self.location).close()
            else:
                self.exists()

    def fetch(self, name: str, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.errors():
            self.fs.get_file(self.path(name), str(path))
        return path

    @contextmanager
    def local_copy(self, name: str) -> Iterator[str]:
        with TemporaryDirectory() as folder:
            yield str(self.fetch(name, Path(folder, f"copy{''.join(Path(name).suffixes[-2:])}")))

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        with self.errors(), self.fs.open(self.path(name), "rb") as file:
            yield file

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        with self.errors():
            if self.is_local:
                with self._draft(name) as draft:
                    with draft.open("wb") as file:
                        yield file
                    draft.rename(self.path(name))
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
        with self.errors():
            try:
                if self.is_local:
                    with self._draft(name) as draft:
                        draft.write_bytes(content)
                        os.link(draft, self.path(name))
                else:
                    self.fs.pipe_file(self.path(name), content, mode="create")
            except FileExistsError:
                return False
        return True

    @contextmanager
    def _draft(self, name: str) -> Iterator[Path]:
        draft = Path(self.path(f"{name}.{uuid.uuid4().hex}.draft"))
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            with suppress(FileNotFoundError):
                draft.unlink()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn a failure of the disk or the service into a message that names the place."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, OSError) and not type(error).__module__.startswith(("botocore", "aio")):
                raise
            check = (
                "the path, its permissions and free space"
                if self.is_local
                else "the bucket, AWS_ENDPOINT_URL and the AWS keys"
            )
            cause = f"{error.strerror}." if self.is_local and isinstance(error, OSError) and error.strerror else error
            message = f"Cannot use {self.location}: {cause}\nCheck {check}, then run this again."
            is_wrong_path = self.is_local and getattr(error, "errno", None) in WRONG_PATH
            raise (InputError if is_wrong_path else CineloopError)(without_secrets(message)) from None
