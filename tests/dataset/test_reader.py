import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.workflows.ingest import ingest
from tests.builders import build_dataset, files_of, still, write_picture, write_source


def test_pixels_come_in_the_order_asked_from_only_the_row_groups_needed(tmp_path, monkeypatch):
    for seed in (0, 1):
        write_source(tmp_path / "source", 40, seed=seed)
        result = ingest(tmp_path / "source", tmp_path / "dataset")
    dataset, asked = Dataset.open(result.dataset), files_of(result).sample(200, with_replacement=True, seed=0)
    expected = [np.asarray(Image.open(tmp_path / "source" / file)) for file in asked["file"]]
    np.testing.assert_array_equal(dataset.pixels(asked["image"]), expected)
    assert dataset.pixels([]).shape == (0, 112, 112)

    reads, read = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *a, **k: reads.append(a) or read(*a, **k))
    dataset.pixels(asked["image"][:1])
    assert len(reads) == 1
    with pytest.raises(InputError, match="no still with the id i0"):
        dataset.pixels(["i0"])


def test_masks_come_in_the_order_asked_with_one_read_a_part(tmp_path, monkeypatch):
    for seed in (0, 1):
        write_source(tmp_path / f"source{seed}", 3, ["A2C", "A4C", "PLAX"], masks=True, seed=seed)
        result = ingest(tmp_path / f"source{seed}", tmp_path / "dataset")
    dataset = Dataset.open(result.dataset)
    asked = dataset.masks().sample(60, with_replacement=True, seed=0)
    reads, read = [], pq.ParquetFile.read_row_groups
    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", lambda *a, **k: reads.append(a) or read(*a, **k))
    frames, masks = zip(*dataset.annotated(asked), strict=True)
    assert len(reads) == 2
    np.testing.assert_array_equal(frames, dataset.pixels(asked["image"]))
    tops = asked["view"].replace_strict({"A2C": 10, "A4C": 24, "PLAX": 38})
    assert [mask.any(axis=1).argmax() for mask in masks] == tops.to_list()
    assert not list(dataset.annotated(asked.clear()))


def test_two_labs_get_the_same_rows_splits_and_fingerprint(tmp_path, monkeypatch):
    datasets = []
    for key in ("one", "two"):
        monkeypatch.setenv("CINELOOP_ID_KEY", key)
        datasets.append(build_dataset(tmp_path / key, diagnoses=("none", "early"), unlabelled=2))
    ours, theirs = (dataset.stills() for dataset in datasets)
    assert datasets[0].fingerprint == datasets[1].fingerprint
    assert ours.drop("image", "patient", "study").equals(theirs.drop("image", "patient", "study"))
    assert not set(ours["patient"]) & set(theirs["patient"])
    assert len(pickle.dumps(datasets[0])) == len(pickle.dumps(Dataset.open(datasets[0].location))) < 4000


def test_an_earlier_version_is_named_by_its_number_or_its_object(tmp_path):
    first = build_dataset(tmp_path, 1)
    write_source(tmp_path / "more", 1, seed=1)
    assert ingest(tmp_path / "more", first).version == Dataset.open(first.location).version == 2
    assert Dataset.open(first) == Dataset.open(f"{first.location}@1") == first
    with pytest.raises(InputError, match="without @1"):
        ingest(tmp_path / "more", f"{first.location}@1")


@pytest.mark.parametrize(
    ("count", "fps", "numbers"),
    [(3, 50, [0, 1, 2]), (46, 25, range(0, 31, 2)), (31, 50, range(0, 31, 2)), (20, 10, range(16))],
)
def test_a_clip_spans_a_beat_or_all_of_a_shorter_cine(tmp_path, count, fps, numbers):
    frames = np.array([still(t) for t in range(count)])
    write_picture(tmp_path / "source" / "still.png", still(99))
    pictures = [Image.fromarray(frame) for frame in frames]
    pictures[0].save(tmp_path / "source" / "cine.gif", save_all=True, append_images=pictures[1:], duration=1000 / fps)
    images = files_of(ingest(tmp_path / "source", tmp_path / "dataset")).sort("file")["image"]
    dataset, padded = Dataset.open(tmp_path / "dataset"), [*numbers, *[numbers[-1]] * (16 - len(numbers))]
    pixels, lengths, seconds = dataset.clips(images)
    np.testing.assert_array_equal(pixels, [frames[padded], [still(99)] * 16])
    np.testing.assert_allclose(seconds, [np.divide(padded, fps), [np.nan] * 16], rtol=1e-6)
    assert lengths.tolist() == [len(numbers), 1] == sorted(dataset.stills()["clip_length"], reverse=True)
    np.testing.assert_array_equal(dataset.pixels(images, [len(numbers) + 2, 5]), [frames[numbers[2]], still(99)])
    assert dataset.clips([]).pixels.shape == (0, 16, 112, 112)


def test_what_is_not_a_readable_dataset_says_so(tmp_path):
    with pytest.raises(InputError, match="not a dataset: nothing is there"):
        Dataset.open(tmp_path / "nothing")
    with pytest.raises(InputError, match="neither a local path nor"):
        Dataset.open("ftp://127.0.0.1/dataset")
    dataset = build_dataset(tmp_path, 2)
    with pytest.raises(InputError, match="no version 2"):
        Dataset.open(dataset.location, 2)
    Path(dataset.location, dataset.manifest.images).write_text("cut off")
    with pytest.raises(InputError, match="damaged"):
        Dataset.open(dataset.location).stills()
    Path(dataset.location, "manifests", "000002.json").write_text(json.dumps({"format_version": 9}))
    with pytest.raises(InputError, match="has format 9"):
        Dataset.open(dataset.location)
    shutil.rmtree(Path(dataset.location, "manifests"))
    with pytest.raises(InputError, match="did not finish"):
        Dataset.open(dataset.location)
