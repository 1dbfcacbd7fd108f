"""Running an ingest's chunks: on this machine's cores, or on Ray Data where a cluster repays joining."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from cineloop.cluster import cluster_is_configured
from cineloop.cluster.mapping import map_here_at_first, map_on_ray
from cineloop.cores import map_on_cores
from cineloop.dataset.decode import Decoder

SECONDS_TO_JOIN_RAY = 5


def decode_chunks(decoder: Decoder, chunks: list[pl.DataFrame]) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yields numbers of files done, with what was set aside. Workers write the pixels themselves."""
    decode = partial(_decode, decoder)
    if cluster_is_configured():
        return map_here_at_first(decode, chunks, map_on_ray, SECONDS_TO_JOIN_RAY)
    return map_on_cores(decode, chunks)


def _decode(decoder: Decoder, chunk: pl.DataFrame) -> tuple[int, pl.DataFrame]:
    return len(chunk), decoder(chunk)
