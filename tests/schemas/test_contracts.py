import json
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from cineloop.schemas.contracts import contracts
from cineloop.workflows.ingest import ingest
from tests.builders import build_dataset, still, write_nifti

PUBLISHED = Path(__file__).resolve().parents[2] / "schemas"


def test_the_published_contracts_are_current():
    published = {path.name: path.read_text() for path in PUBLISHED.glob("*.schema.json")}
    assert published == contracts(), "run: python -m cineloop.schemas.contracts schemas"


def test_every_file_has_the_columns_of_its_contract_and_plain_polars_reads_it(tmp_path):
    dataset = build_dataset(tmp_path, 3, masks=True)
    write_nifti(tmp_path / "cines" / "a.nii", [still(1), still(2)])
    ingest(tmp_path / "cines", dataset.location, whole_cines=True)
    patterns = {"images": "tables/images-*", "folds": "tables/folds-*", "frames": "videos/*"}
    for table in ("images", "folds", "frames", "stills", "clips", "masks", "receipts"):
        paths = list(Path(dataset.location).glob(patterns.get(table, f"{table}/*")))
        columns = list(json.loads(contracts()[f"{table}.schema.json"])["properties"])
        assert paths
        for path in paths:
            assert [name for name in pq.read_schema(path).names if not name.startswith("kept.")] == columns
    stills = pl.read_parquet(f"{dataset.location}/stills/*.parquet").join(dataset.stills(), on="image")
    assert b"".join(stills["pixels"]) == dataset.pixels(stills["image"]).tobytes()
