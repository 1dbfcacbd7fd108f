"""The file that makes a set of Parquet files one version of a dataset."""

from pydantic import BaseModel, Field

FORMAT_VERSION = 1


class Manifest(BaseModel, frozen=True):
    """`manifests/NNNNNN.json`. It is written last, and never changed."""

    format_version: int = FORMAT_VERSION
    version: int = Field(ge=1)
    fingerprint: str = Field(description="Hash of pixels, labels and splits. The pseudonym key does not affect it")
    key_check: str = Field(description="Tells pseudonym keys apart without giving them away")
    images: str = Field(description="Path of the images table, from the top of the dataset")
    folds: str = Field(description="Path of the folds table")
    schemes: tuple[tuple[int, int], ...] = Field(description="Each (dev_size, fold) in the folds table")
    layouts: tuple[str, ...] = Field(description="Layouts of the sources that were ingested")
    synthetic: bool = Field(description="Whether any source was a phantom")
    preprocessing: dict[str, int] = Field(description="How files became pixels")
    mask_classes: tuple[str, ...] = Field(description="Names of mask values from 1 up")
    kept_columns: tuple[str, ...] = Field(description="The sheet's own columns, each stored as `kept.NAME`")
    drop_leaks: bool = Field(description="Whether readers leave out patients who share pixels with a later split")
