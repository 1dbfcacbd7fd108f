"""The Parquet dataset: writing, reading, splits and leaks."""
