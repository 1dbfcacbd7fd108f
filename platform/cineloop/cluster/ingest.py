"""Running an ingest's chunks: on this machine's cores, or on Ray Data where a cluster repays joining."""

import io
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from cineloop.cluster import cluster_is_configured
from cineloop.cores import map_on_cores
from cineloop.dataset.decode import Decoder
from cineloop.errors import CineloopError, InputError

# Seconds of this process's CPU time, which a busy machine does not inflate.
TRIAL_SECONDS, SECONDS_TO_JOIN_RAY = 1.0, 5
TASKS_A_CORE, MOST_CHUNKS_A_TASK = 8, 3


def decode_chunks(decoder: Decoder, chunks: list[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yields numbers of files done, with what was set aside."""
    if not cluster_is_configured():
        yield from zip(map(len, chunks), map_on_cores(decoder, chunks), strict=True)
        return
    began = time.process_time()
    for done, chunk in enumerate(chunks, 1):
        yield len(chunk), decoder(chunk)
        spent, rest = time.process_time() - began, chunks[done:]
        # Chunks weigh the same, so a few time them all.
        if spent > TRIAL_SECONDS and spent / done * (len(rest) - 1) >= SECONDS_TO_JOIN_RAY:
            yield from _on_ray(decoder, rest)
            return


def _on_ray(decoder: Decoder, chunks: list[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Only names go to the workers, and only what they set aside comes back: they write the pixels themselves."""
    import ray.data  # first, since it sets up the loggers that `connect` quietens

    from cineloop.cluster.session import connect

    with connect():
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        # Between tasks a core waits, so a long job gives each task several chunks.
        cores = int(ray.cluster_resources().get("CPU", 1))
        tasks = max(min(len(chunks), TASKS_A_CORE * cores), len(chunks) // MOST_CHUNKS_A_TASK)
        work = ray.data.from_items([{"chunk": _packed(chunk)} for chunk in chunks], override_num_blocks=tasks)
        try:
            for result in work.map_batches(partial(_decode, decoder), batch_size=None).iter_rows():
                if result["error"]:
                    raise (InputError if result["is_bad_input"] else CineloopError)(result["error"])
                yield result["files"], pl.read_parquet(result["set_aside"])
        except ray.exceptions.RayError as error:
            raise CineloopError(f"A Ray worker failed: {error}\nRun this again: it goes on from there.") from None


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
