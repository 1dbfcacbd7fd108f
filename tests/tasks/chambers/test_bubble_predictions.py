import base64
import io
import re

import av
import nibabel as nib
import numpy as np
import polars as pl
import pytest
from PIL import Image

import cineloop
from cineloop.labels import Grade
from cineloop.phantoms.four_chamber import CHAMBERS
from cineloop.phantoms.study_script import Course
from cineloop.sources.scan import open_scan
from cineloop.tasks.chambers.model import ChambersModel, ChambersSpec
from cineloop.tasks.chambers.unet import UNETS
from tests.bubble_studies import drawn_video

pytestmark = pytest.mark.slow

STUDIES = {
    "a_rest.nii": ("<b>A", "rest", Grade.NONE, Course.USUAL),
    "a_valsalva.nii": ("<b>A", "valsalva", Grade.MODERATE, Course.USUAL),
    "b_rest.nii": ("B", "rest", Grade.NONE, Course.USUAL),
    "b_valsalva.nii": ("B", "valsalva", Grade.SEVERE, Course.FAILED_INJECTION),
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A folder of files, and a saved model whose masks are the true ones."""
    root, truth = tmp_path_factory.mktemp("lab"), {}
    (root / "in").mkdir()
    for seed, (name, (*_, grade, course)) in enumerate(STUDIES.items()):
        video = drawn_video(seed, grade, course)
        for folder, frames in ((root / "in", np.stack(video.frames)), (root, video.segment(video.frames))):
            nib.save(nib.Nifti1Image(frames.T, np.eye(4)), folder / name)
        scan = open_scan(root / "in" / name)
        truth |= {frame.tobytes(): mask for frame, mask in zip(scan.frames(), scan.masks(root / name), strict=True)}
    Image.fromarray(video.frames[0]).save(root / "in" / "still.png")
    nib.save(nib.Nifti1Image(np.stack(video.frames).T, np.eye(4)), whole := root / "whole.nii.gz")
    (root / "in" / "cut.nii.gz").write_bytes(whole.read_bytes()[:500_000])
    rows = [f"{name},{patient},{maneuver}" for name, (patient, maneuver, *_) in STUDIES.items()]
    (root / "in" / "labels.csv").write_text("\n".join(["file,patient,maneuver", *rows]))
    ChambersModel(ChambersSpec(classes=CHAMBERS, network=UNETS["small"])).save(root / "model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ChambersModel, "segment", lambda _, frames: np.stack([truth[each.tobytes()] for each in frames]))
        yield root


def test_a_folder_gives_grades_and_one_result_a_patient(lab, tmp_path):
    result = cineloop.predict(lab / "model", lab / "in", out=tmp_path)
    rows = {file: rest for file, *rest in pl.read_csv(result.predictions).select("file", "status", "grade").rows()}
    assert rows == {
        "a_rest.nii": ["ok", 0],
        "a_valsalva.nii": ["ok", 2],
        "b_rest.nii": ["ok", 0],
        "b_valsalva.nii": ["non-diagnostic", None],
        "cut.nii.gz": ["skipped", None],
        "labels.csv": ["skipped", None],
        "still.png": ["ok", None],
    }
    patients = pl.read_csv(tmp_path / "patients.csv").sort("patient")
    assert patients.select("patient", "result", "grade").rows() == [("<b>A", "shunt", 2), ("B", "non-diagnostic", None)]
    assert patients["note"].str.contains("never been scored on real grades").all()

    page = result.report.read_text()
    assert "<b>A" not in page
    links = {name: link for link, name in re.findall(r'<a href="(studies/[^"]+)">([^<]+)', page)}
    assert set(links) == set(STUDIES)
    assert "b_valsalva.nii: non-diagnostic" in (tmp_path / links["b_valsalva.nii"]).read_text()


def test_one_video_gives_one_page_that_holds_everything(lab, tmp_path):
    page = cineloop.predict(lab / "model", lab / "in" / "a_valsalva.nii", out=tmp_path).report.read_text()
    assert "grade 2 (moderate)" in page
    assert "never been scored on real grades" in page
    embedded = {
        kind: io.BytesIO(base64.b64decode(text)) for kind, text in re.findall(r'src="data:(\S+);base64,([^"]+)', page)
    }
    assert set(embedded) == {"image/png", "image/jpeg", "video/mp4"}
    red, green, blue = np.asarray(Image.open(embedded["image/jpeg"])).astype(int)[60:].T
    assert np.sum((red - blue > 80) & (green - blue > 110)) > 300  # yellow circles, below the caption
    with av.open(embedded["video/mp4"]) as video:
        assert sum(1 for _ in video.decode(video=0)) > 4 * 16
