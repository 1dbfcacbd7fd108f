"""Running an ingest's chunks: here while the work is small, and on Ray Data once it repays Ray's start."""

import io
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import polars as pl

from cineloop.cluster import cluster_is_configured
from cineloop.dataset.decode import Decoder
from cineloop.errors import CineloopError, InputError

# Seconds of this process's CPU time, which a busy machine does not inflate.
TRIAL_SECONDS, LONG_LISTING_SECONDS = 1.0, 2.0
SECONDS_TO_START_RAY, SECONDS_TO_JOIN_RAY = 12, 5
TASKS_A_CORE, MOST_CHUNKS_A_TASK = 8, 3

Listed = TypeVar("Listed")


class Workers(ExitStack):
    """Holds Ray from when it is worth having until the chunks are done."""

    _on_ray = False

    def start_if_slow(self, listing: Callable[[], Listed]) -> Listed:
        """A source that takes long to list takes far longer to decode, so Ray starts on the idle cores meanwhile."""
        with ThreadPoolExecutor(1) as thread:
            began, listed = time.process_time(), thread.submit(listing)
            while not wait([listed], timeout=0.1).done:
                if not self._on_ray and _cores() > 1 and time.process_time() - began > LONG_LISTING_SECONDS:
                    self._connect()
                    list(_map(_load_decoder, [b""] * min(_cores(), 8)))
        return listed.result()

    def run(self, decoder: Decoder, chunks: list[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yields numbers of files done, with what was set aside. Chunks weigh the same, so a few time them all."""
        began, done = time.process_time(), 0
        while done < len(chunks) and not self._on_ray:
            yield len(chunks[done]), decoder(chunks[done])
            done, spent = done + 1, time.process_time() - began
            if spent > TRIAL_SECONDS and _ray_repays(spent / done, len(chunks) - done):
                self._connect()
        if self._on_ray:
            # Only names go to the workers, and only what they set aside comes back: they write the pixels themselves.
            for result in _map(partial(_decode, decoder), [_packed(chunk) for chunk in chunks[done:]]):
                if result["error"]:
                    raise (InputError if result["is_bad_input"] else CineloopError)(result["error"])
                yield result["files"], pl.read_parquet(result["set_aside"])
            self.close()
            self._on_ray = False

    def _connect(self) -> None:
        import ray.data  # first, since it sets up the loggers that `connect` quietens

        from cineloop.cluster.session import connect

        self.enter_context(connect())
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        self._on_ray = True


def _cores() -> int:
    return os.cpu_count() or 1


def _ray_repays(seconds_a_chunk: float, chunks: int) -> bool:
    cores, cost = (chunks, SECONDS_TO_JOIN_RAY) if cluster_is_configured() else (_cores(), SECONDS_TO_START_RAY)
    return chunks > 0 and seconds_a_chunk * chunks * (1 - 1 / min(cores, chunks)) >= cost


def _map(function: Callable[[Any], dict[str, Any]], chunks: list[bytes]) -> Iterator[dict[str, Any]]:
    import ray

    # Between tasks a core waits, so a long job gives each task several chunks.
    cores = int(ray.cluster_resources().get("CPU", 1))
    tasks = max(min(len(chunks), TASKS_A_CORE * cores), len(chunks) // MOST_CHUNKS_A_TASK)
    work = ray.data.from_items([{"chunk": chunk} for chunk in chunks], override_num_blocks=tasks)
    try:
        yield from work.map_batches(function, batch_size=None).iter_rows()
    except ray.exceptions.RayError as error:
        raise CineloopError(f"A Ray worker failed: {error}\nRun this again: it goes on from there.") from None


def _load_decoder(batch: Any) -> dict[str, Any]:
    """To run this, a worker imports all that decoding needs."""
    return batch


def _decode(decoder: Decoder, batch: Any) -> dict[str, Any]:
    """An error of ours comes back as a result, since Ray would bury its message in a traceback."""
    chunks = [pl.read_parquet(bytes(chunk)) for chunk in batch["chunk"]]
    set_aside, failure = b"", None
    try:
        set_aside = _packed(pl.concat([decoder(chunk) for chunk in chunks]))
    except CineloopError as error:
        failure = error
    return {
        "files": [sum(map(len, chunks))],
        "set_aside": [set_aside],
        "error": [str(failure or "")],
        "is_bad_input": [isinstance(failure, InputError)],
    }


def _packed(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
