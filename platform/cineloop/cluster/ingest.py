"""Running an ingest's chunks: on this machine's cores, or as a Ray Data pipeline where a cluster is named."""

from collections.abc import Iterator
from functools import partial

import polars as pl
import pyarrow as pa

from cineloop.cluster import cluster_is_configured
from cineloop.dataset.decode import Decoder
from cineloop.parallel import map_in_processes

CHUNKS_A_PROCESS = 6  # the lightest chunks take as long as a process does to start


def decode_chunks(decoder: Decoder, chunks: list[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yields numbers of files done, with what was set aside. Workers write the pixels themselves."""
    if not cluster_is_configured():
        set_aside = map_in_processes(decoder, chunks, most=len(chunks) // CHUNKS_A_PROCESS)
        yield from zip(map(len, chunks), set_aside, strict=True)
        return
    from cineloop.cluster.data import map_blocks

    for block in map_blocks(partial(decode, decoder), [_to_arrow(chunk) for chunk in chunks]):
        rows = pl.DataFrame(block)
        yield int(rows["files_done"].sum()), rows.filter(pl.col("files_done").is_null()).drop("files_done")


def decode(decoder: Decoder, jobs: pa.Table) -> pa.Table:
    """A row for each file that was set aside, and one that counts all the files."""
    return _to_arrow(pl.concat([decoder(pl.DataFrame(jobs)), pl.DataFrame({"files_done": len(jobs)})], how="diagonal"))


def _to_arrow(table: pl.DataFrame) -> pa.Table:
    return table.to_arrow(compat_level=pl.CompatLevel.oldest())  # Ray does not know Arrow's view types
