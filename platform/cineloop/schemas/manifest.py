"""The file that makes a set of Parquet files one version of a dataset."""

from pydantic import BaseModel, Field

from cineloop.labels import Label

FORMAT_VERSION = 2


class Manifest(BaseModel, frozen=True):
    """`manifests/NNNNNN.json`. It is written last, and only `forget` changes it."""

    format_version: int = FORMAT_VERSION
    id: str | None = Field(None, description="Random, and the same in every version since format 2")
    version: int = Field(ge=1)
    fingerprint: str = Field(description="Hash of pixels, labels and splits. The pseudonym key does not affect it")
    former_fingerprints: tuple[str, ...] = Field((), description="What it was before `forget` took patients out")
    key_check: str = Field(description="Tells pseudonym keys apart without giving them away")
    images: str = Field(description="Path of the images table, from the top of the dataset")
    excluded: str | None = Field(None, description="Path of the table of excluded images, if there are any")
    folds: str = Field(description="Path of the folds table")
    labels: tuple[Label, ...] = Field((), description="Each has a column of its name in the images table")
    schemes: tuple[str, ...] = Field(description="Names of the split schemes in the folds table")
    layouts: tuple[str, ...] = Field(description="Layouts of the sources that were ingested")
    synthetic: bool = Field(description="Whether any source was a phantom")
    preprocessing: dict[str, int] = Field(description="How files became pixels: the newest way that any image has")
    mask_classes: tuple[str, ...] = Field(description="Names of mask values from 1 up")
    kept_columns: tuple[str, ...] = Field(description="The sheet's own columns, each stored as `kept.NAME`")
    drop_leaks: bool = Field(description="Whether readers leave out patients who share pixels with a later split")
    forgotten: tuple[str, ...] = Field((), description="Keyed hashes of erased patients and files, kept out for good")
