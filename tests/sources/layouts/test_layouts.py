"""Each public layout, written by hand as it is documented, through `ingest`."""

import av
import numpy as np
import openpyxl
import polars as pl
import pytest

from cineloop.dataset.leaks import refuse_leaks
from cineloop.dataset.reader import Dataset
from cineloop.errors import InputError
from cineloop.workflows.export import export
from cineloop.workflows.ingest import ingest
from tests.builders import files_of, still, write_nifti, write_picture, write_sheet

pytestmark = pytest.mark.slow

BOTH, VIEWS = "view_and_diagnosis_labeled_set", "view_labeled_set"
# Folder, name, view, diagnosis.
TMED2 = [
    (f"{BOTH}/labeled", "1s1_0.png", "PLAX", "mildtomod_AS"),
    (f"{BOTH}/unlabeled/unlabeled", "1s1_0.png", None, None),
    (f"{BOTH}/labeled", "2s1_0.png", "A4CorA2CorOther", "severe_AS"),
    (f"{BOTH}/unlabeled/unlabeled", "2s1_0.png", None, None),
    (f"{VIEWS}/labeled", "3s1_0.png", "A2C", "Not_Provided"),
    ("unlabeled_set/part", "2s2_0.png", None, None),
    ("unlabeled_set/part", "4s1_0.png", None, None),
]


def write_tmed2(root, splits):
    """`splits` maps a scheme to each labelled patient's view split and diagnosis split."""
    for seed, (folder, name, _, _) in enumerate(TMED2):
        write_picture(root / folder / name, still(seed))
    (root / BOTH / "labeled" / "notes.txt").touch()
    labelled = [
        {"query_key": name, "view_label": view, "diagnosis_label": diagnosis, "SourceFolder": folder}
        for folder, name, view, diagnosis in TMED2
        if view
    ]
    write_sheet(root / "labels_per_image.csv", labelled)
    for (size, fold), pairs in splits.items():
        rows = [
            row | {"view_classifier_split": view, "diagnosis_classifier_split": diagnosis}
            for row, (view, diagnosis) in zip(labelled, pairs, strict=True)
        ]
        write_sheet(root.parent / f"DEV{size}" / f"TMED2_fold{fold}_labeledpart.csv", rows)


def test_tmed2s_schemes_are_chosen_from_one_dataset(tmp_path):
    unused = ("not_used", "not_used")
    splits = {
        (479, 0): [("train", "train"), ("test", "test"), ("train", "not_used")],
        (56, 2): [("val", "not_used"), ("not_used", "train"), unused],
    }
    write_tmed2(tmp_path / "approved_users_only", splits)
    result = ingest(tmp_path / "approved_users_only", tmp_path / "dataset")
    dataset = Dataset.open(result.dataset)
    assert (result.layout, result.kept, dataset.schemes) == ("tmed2", 7, ("DEV56-fold2", "DEV479-fold0"))

    def scheme(**choice):
        found = files_of(result).join(dataset.stills(**choice), on="image")
        rows = {file: tuple(rest) for file, *rest in found.select("file", "split", "view", "diagnosis").rows()}
        return [rows.get(f"{folder}/{name}") for folder, name, _, _ in TMED2]

    assert scheme() == [
        ("train", "PLAX", "early"),
        ("train", None, "early"),
        ("test", "A4CorA2CorOther", "significant"),
        ("test", None, "significant"),
        ("train", "A2C", None),
        ("test", None, None),  # in the unlabelled set, but a test patient's
        ("train", None, None),
    ]
    assert scheme(dev_size=56, fold=2) == [
        ("val", "PLAX", None),
        ("val", None, None),
        ("train", None, "significant"),
        ("train", None, "significant"),
        None,
        ("train", None, None),
        ("train", None, None),
    ]
    with pytest.raises(InputError, match="no --dev-size 165 with --fold 0"):
        dataset.stills(dev_size=165)

    sheet = export(result.dataset, tmp_path / "out").sheet
    assert ingest(sheet.parent, result.dataset).version == 1
    pl.read_csv(sheet).with_columns(pl.col("view").fill_null("PSAX")).write_csv(sheet)
    dataset = Dataset.open(ingest(sheet.parent, result.dataset).dataset)
    assert scheme()[1] == ("train", "PSAX", "early")


def test_a_tmed2_patient_in_two_splits_is_an_error(tmp_path):
    write_tmed2(tmp_path / "source" / "approved_users_only", {(479, 0): [("train", "test")] * 3})
    with pytest.raises(InputError, match=r"fold0_labeledpart.csv, row 2: one patient is in two splits"):
        ingest(tmp_path / "source", tmp_path / "dataset")


def test_the_phantom_has_all_nine_schemes_and_no_leak(tmp_path):
    from cineloop.workflows.phantom import phantom

    phantom(tmp_path / "source", layout="tmed2", patients=20)
    dataset = Dataset.open(ingest(tmp_path / "source" / "approved_users_only", tmp_path / "dataset").dataset)
    assert dataset.synthetic
    assert len(dataset.schemes) == 9
    for scheme in dataset.schemes:
        refuse_leaks(dataset, scheme)
        assert set(dataset.stills(scheme)["split"]) == {"train", "val", "test"}


def write_echocp(root, values=(1, 2, 3, 4), mirrored=False):
    """`values` are those of the LV, LA, RA and RV. The right heart, on the picture's left, fills in frame 2."""
    corners = np.s_[10:40, 55:90], np.s_[50:80, 55:90], np.s_[50:80, 10:45], np.s_[10:40, 10:45]
    for seed, name in enumerate(("001_r", "001_v", "002_r")):
        frames, masks = np.stack([still([seed, t]) for t in range(6)]), np.zeros((6, 112, 112), np.uint8)
        frames[2:, 10:80, 10:45] += 100
        for corner, value in zip(corners, values, strict=True):
            masks[1][corner] = masks[4][corner] = value
        for kind, pixels in (("image", frames), ("label", masks)):
            write_nifti(root / "EchoCP_dataset" / f"{name}_{kind}.nii.gz", pixels[..., :: -1 if mirrored else 1])
    book = openpyxl.Workbook()
    for line in (["Idx", "Action", "PFO level (o indicates No PFO)"], [1, "r", "o"], [None, "valsalva", 3], [2, "r"]):
        book.active.append(line)
    book.save(root / "echoCP_diagnosis_label.xlsx")
    return frames, masks


def test_echocp_keeps_whole_videos_and_only_their_annotated_frames(tmp_path):
    frames, masks = write_echocp(tmp_path / "source")
    result = ingest(tmp_path / "source", tmp_path / "dataset")
    dataset = Dataset.open(result.dataset)
    videos = (
        files_of(result).filter(pl.col("file").str.contains("image")).join(dataset.videos(), on="image").sort("file")
    )
    assert videos.select("maneuver", "grade", "frames").rows() == [
        ("rest", 0, 6),
        ("valsalva", 3, 6),
        ("rest", None, 6),
    ]
    assert (videos["patient"].n_unique(), dataset.mask_classes) == (2, ("LV", "LA", "RA", "RV"))

    last = videos["image"][-1]
    assert [len(chunk) for chunk in dataset.frames(last, chunk=4)] == [4, 2]
    np.testing.assert_array_equal(np.concatenate(list(dataset.frames(last))), frames)
    np.testing.assert_array_equal(next(dataset.frames(last, [5, 0])), frames[[5, 0]])
    annotated = dataset.masks().filter(image=last).reverse()
    assert annotated["frame"].to_list() == [4, 1]
    np.testing.assert_array_equal(list(dataset.annotated(annotated)), [(frames[t], masks[t]) for t in (4, 1)])


@pytest.mark.parametrize(
    ("written", "message", "mend"),
    [
        ({"values": (2, 1, 3, 4)}, "nearer the apex", {"mask_classes": ["LA", "LV", "RA", "RV"]}),
        ({"values": (1, 3, 2, 4)}, "other side's ventricle", {"mask_classes": ["LV", "RA", "LA", "RV"]}),
        ({"values": (4, 3, 2, 1)}, "fills the left atrium", {"mask_classes": ["RV", "RA", "LA", "LV"]}),
        ({"mirrored": True}, "Add --mirror", {"mirror": True}),
    ],
)
def test_echocp_masks_are_checked_against_anatomy(tmp_path, written, message, mend):
    write_echocp(tmp_path / "source", **written)
    with pytest.raises(InputError, match=message):
        ingest(tmp_path / "source", tmp_path / "dataset")
    assert "anatomy" not in ingest(tmp_path / "source", tmp_path / "dataset", **mend).summary()


def test_echocps_archive_is_explained(tmp_path):
    (tmp_path / "EchoCP_dataset.change2zip").touch()
    with pytest.raises(InputError, match="7z x"):
        ingest(tmp_path, tmp_path / "dataset")


def test_camus_as_it_ships(tmp_path, shared_data):
    dataset = Dataset.open(ingest(shared_data / "camus_nifti", tmp_path / "dataset").dataset)
    assert dataset.stills()["view"].to_list() == ["A4C"] * 3
    assert (dataset.videos()["frames"].to_list(), dataset.mask_classes) == ([20], ("LV", "MYO", "LA"))
    masks = dataset.masks()
    assert (len(masks), masks["patient"].n_unique(), masks["spacing_x_mm"].null_count()) == (22, 1, 0)
    for frame, mask in dataset.annotated(masks):
        rows = np.indices(mask.shape)[0]
        assert frame[mask == 1].mean() < frame[mask == 2].mean()  # blood is darker than muscle
        assert rows[mask == 1].mean() < rows[mask == 3].mean()  # apex up


def test_a_camus_file_does_not_hide_the_files_beside_it(tmp_path):
    write_nifti(tmp_path / "source" / "patient0001_2CH_ED.nii.gz", [still(0)])
    write_picture(tmp_path / "source" / "own.png", still(1))
    result = ingest(tmp_path / "source", tmp_path / "dataset")
    assert (result.images, result.labels) == (2, {"view": {"A2C": 1}})


def test_echonet_gives_its_splits_and_first_frames(tmp_path):
    (tmp_path / "source" / "Videos").mkdir(parents=True)
    for seed, name in enumerate(("0X1A", "0X2B")):
        with av.open(str(tmp_path / "source" / "Videos" / f"{name}.avi"), "w") as video:
            stream = video.add_stream("mjpeg", rate=50, width=112, height=112, pix_fmt="yuvj420p")
            for t in range(3):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(still([seed, t]), "gray")))
    rows = [
        {"FileName": name, "EF": 55.5, "Split": split}
        for name, split in (("0X1A", "VAL"), ("0X2B.avi", "TEST"), ("0X3C", "TEST"))
    ]
    write_sheet(tmp_path / "source" / "FileList.csv", rows)
    result = ingest(tmp_path / "source", tmp_path / "dataset")
    stills = files_of(result).join(Dataset.open(result.dataset).stills(), on="image").sort("file")
    assert stills.select("view", "split", "ef").rows() == [("A4C", "val", 55.5), ("A4C", "test", 55.5)]
    assert result.label_kinds["ef"] == "a number of each study"
    assert (result.videos, [problem.rows for problem in result.problems]) == (0, [[4]])
