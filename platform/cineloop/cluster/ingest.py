"""Running an ingest's chunks: here while the work is small, and on Ray Data once it repays Ray's start."""

import io
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import polars as pl

from cineloop.cluster import cluster_is_configured
from cineloop.dataset.decode import Decoder
from cineloop.errors import CineloopError, InputError

TRIAL_SECONDS = 1.0
TASKS_A_CORE, MOST_CHUNKS_A_TASK = 8, 5
SECONDS_TO_START_RAY, SECONDS_TO_JOIN_RAY = 12, 5


def run_chunks(decoder: Decoder, chunks: list[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yields each chunk's number of files and what it set aside. Chunks weigh the same, so a few time them all."""
    began = time.process_time()
    for done, chunk in enumerate(chunks):
        spent = time.process_time() - began
        if spent > TRIAL_SECONDS and _ray_repays(spent / max(done, 1) * (len(chunks) - done), len(chunks) - done):
            yield from run_on_ray(decoder, chunks[done:])
            return
        yield len(chunk), decoder(chunk)


def _ray_repays(seconds_left: float, chunks_left: int) -> bool:
    if cluster_is_configured():
        return seconds_left * (1 - 1 / chunks_left) > SECONDS_TO_JOIN_RAY
    return seconds_left * (1 - 1 / min(os.cpu_count() or 1, chunks_left)) > SECONDS_TO_START_RAY


def run_on_ray(decoder: Decoder, chunks: list[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Only names go to the workers, and only what they set aside comes back: they write the pixels themselves."""
    with ExitStack() as stack:
        # Ray takes seconds to start and leaves a core idle, which decodes meanwhile.
        with ThreadPoolExecutor(1) as thread:
            meanwhile = [thread.submit(decoder, chunk) for chunk in chunks[:-1]]
            try:
                import ray.data

                from cineloop.cluster.session import connect

                stack.enter_context(connect())
            finally:
                thread.shutdown(cancel_futures=True)
        finished = [future.result() for future in meanwhile if not future.cancelled()]
        yield from zip(map(len, chunks), finished, strict=False)
        chunks = chunks[len(finished) :]

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        # Between tasks a core waits, so a long job gives each several chunks.
        cores = int(ray.cluster_resources().get("CPU", 1))
        tasks = max(min(len(chunks), TASKS_A_CORE * cores), len(chunks) // MOST_CHUNKS_A_TASK)
        work = ray.data.from_items([{"chunk": _packed(chunk)} for chunk in chunks], override_num_blocks=tasks)
        try:
            for result in work.map_batches(partial(_decode_batch, decoder), batch_size=None).iter_rows():
                if result["error"]:
                    raise (InputError if result["is_bad_input"] else CineloopError)(result["error"])
                yield result["files"], pl.read_parquet(result["set_aside"])
        except ray.exceptions.RayError as error:
            raise CineloopError(f"A Ray worker failed: {error}\nRun this again: it goes on from there.") from None


def _decode_batch(decoder: Decoder, batch: Any) -> dict[str, Any]:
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
