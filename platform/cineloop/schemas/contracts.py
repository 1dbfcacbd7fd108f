"""JSON Schemas of the format, for other tools. `python -m cineloop.schemas.contracts schemas` writes them."""

import json
import sys
from inspect import getdoc
from pathlib import Path

from cineloop.schemas.manifest import Manifest
from cineloop.schemas.tables import Clips, Folds, Frames, Images, Masks, Receipts, Stills


def contracts() -> dict[str, str]:
    """File name to text. A table's schema describes one row."""
    schemas = {"manifest": Manifest.model_json_schema()}
    for table in (Images, Folds, Stills, Clips, Frames, Masks, Receipts):
        row = table.to_pydantic_model().model_json_schema()
        schemas[table.__name__.lower()] = row | {"title": table.__name__, "description": getdoc(table)}
    return {f"{name}.schema.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


if __name__ == "__main__":
    for name, text in contracts().items():
        Path(sys.argv[1], name).write_text(text)
