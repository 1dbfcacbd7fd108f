"""The one writer of CSV files."""

import codecs
from typing import Any

import polars as pl


def csv_bytes(table: pl.DataFrame, **options: Any) -> bytes:
    """UTF-8. Excel on Windows reads that only after a byte-order mark, which trips some scripts: so ASCII gets none."""
    content = table.write_csv(**options).encode()
    return content if content.isascii() else codecs.BOM_UTF8 + content
