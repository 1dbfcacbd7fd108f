import io

import av
import cv2
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import convert_color_space

from cineloop.sources.formats import dicom
from cineloop.sources.scan import Reason, Skipped, open_scan, scan_from_array
from tests.sources import screens
from tests.sources.dicoms import by_gdcm, by_pillow, compressed, dataset, region, save, with_palette

GREY = np.stack([screens.resized(screens.heart(seed)[0], 0.2) for seed in range(3)])
RGB = np.repeat(GREY[..., None], 3, axis=-1)
DEEP = GREY.astype(np.uint16)
BIG = uid.ExplicitVRBigEndian
# A shuffled palette shows up any index that is taken for a brightness.
SHADES = np.random.default_rng(0).permutation(256).astype(np.uint8)
INDICES, PALETTE = SHADES.argsort().astype(np.uint8)[GREY], np.repeat(SHADES[:, None], 3, axis=1)


def run_length(ds):
    ds.compress(uid.RLELossless, encoding_plugin="pydicom")
    return ds


def half_chroma():
    ds = dataset(RGB, "YBR_FULL_422")
    ds.PixelData = np.concatenate([GREY.reshape(-1, 2), np.full((GREY.size // 2, 2), 128, np.uint8)], axis=1).tobytes()
    return ds


ENCODINGS = {
    "explicit": lambda: dataset(GREY),
    "implicit": lambda: dataset(GREY, syntax=uid.ImplicitVRLittleEndian),
    "deflated": lambda: dataset(GREY, syntax=uid.DeflatedExplicitVRLittleEndian),
    "inverted": lambda: dataset(255 - GREY, "MONOCHROME1"),
    "12 bits": lambda: dataset(DEEP << 4, bits=12),
    "12 bits inverted": lambda: dataset(4095 - (DEEP << 4), "MONOCHROME1", bits=12),
    "16 bits big-endian": lambda: dataset(DEEP << 8, syntax=BIG),
    "RGB": lambda: dataset(RGB, "RGB"),
    "RGB planes big-endian": lambda: dataset(RGB, "RGB", BIG, planar=1),
    "YBR": lambda: dataset(convert_color_space(RGB, "RGB", "YBR_FULL"), "YBR_FULL"),
    "YBR 4:2:2": half_chroma,
    "palette": lambda: with_palette(dataset(INDICES, "PALETTE COLOR"), PALETTE),
    "palette big-endian": lambda: with_palette(dataset(INDICES, "PALETTE COLOR", BIG), PALETTE),
    "palette of bytes": lambda: with_palette(dataset(INDICES, "PALETTE COLOR"), PALETTE, bits=8),
    "palette segmented": lambda: with_palette(dataset(INDICES, "PALETTE COLOR"), PALETTE, segmented=True),
    "palette segmented big-endian": lambda: with_palette(
        dataset(INDICES, "PALETTE COLOR", BIG), PALETTE, segmented=True
    ),
    "RLE": lambda: run_length(dataset(RGB, "RGB")),
    "JPEG 2000": lambda: compressed(dataset(GREY), uid.JPEG2000Lossless, by_pillow(GREY, "JPEG2000", no_jp2=True)),
}


@pytest.fixture(scope="module")
def expected():
    return np.stack(list(scan_from_array(GREY).frames()))


def frames_of(path):
    return np.stack(list(open_scan(path).frames()))


def reason_for(path):
    with pytest.raises(Skipped) as caught:
        frames_of(path)
    return caught.value.reason


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_pixels(encoding, expected, tmp_path):
    np.testing.assert_array_equal(frames_of(save(ENCODINGS[encoding](), tmp_path / "IM1")), expected)


@pytest.mark.slow
@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless"])
@pytest.mark.parametrize(("frames", "photometric"), [(GREY, "MONOCHROME2"), (RGB, "RGB")], ids=["grey", "RGB"])
def test_lossless_jpeg_gives_the_same_pixels(syntax, frames, photometric, expected, tmp_path):
    np.testing.assert_array_equal(frames_of(by_gdcm(dataset(frames, photometric), syntax, tmp_path / "IM1")), expected)


@pytest.mark.slow
def test_a_stream_that_aborts_gdcm_costs_only_its_file(expected, tmp_path):
    good = by_gdcm(dataset(GREY), "JPEGLosslessProcess14_1", tmp_path / "good")
    (tmp_path / "bad").write_bytes(good.read_bytes().replace(b"\xff\xc3\x00\x0b\x08", b"\xff\xc3\x00\x0b\x63"))
    assert reason_for(tmp_path / "bad") == Reason.CORRUPT
    np.testing.assert_array_equal(frames_of(good), expected)


def test_jpeg_ybr_is_converted_once(tmp_path):
    tinted = screens.rgb(GREY, (0.8, 0.9, 1.2))
    ds = compressed(dataset(tinted, "YBR_FULL_422"), uid.JPEGBaseline8Bit, by_pillow(tinted, "JPEG", quality=98))
    middle = np.median(cv2.cvtColor(tinted[0], cv2.COLOR_RGB2GRAY)[GREY[0] > 30])
    frame = open_scan(save(ds, tmp_path / "IM1")).first_frame
    assert np.median(frame[frame > 27]) == pytest.approx(middle, abs=2)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_colours_are_those_that_pydicom_gives(syntax, tmp_path):
    ds = dataset(np.random.default_rng(0).integers(0, 256, (2, 31, 45, 3), np.uint8), "YBR_FULL")
    path = save(run_length(ds) if syntax.is_compressed else ds, tmp_path / "IM1")
    np.testing.assert_array_equal(list(dicom.read(path).screens()), pydicom.dcmread(path).pixel_array)


@pytest.mark.parametrize(
    ("syntax", "codec", "container"),
    [
        (uid.MPEG2MPML, "mpeg2video", "mpeg2video"),
        (uid.MPEG4HP41, "libx264", "mp4"),
        (uid.MPEG4HP41, "libx264", "mpegts"),
    ],
)
def test_mpeg_is_read_with_the_tags_ids_and_rate(syntax, codec, container, tmp_path):
    frames = np.stack([cv2.resize(frame, (112, 96)) for frame in GREY])
    with av.open(stream := io.BytesIO(), "w", container) as video:
        track = video.add_stream(codec, 25, width=112, height=96, bit_rate=10**7)
        for frame in [*(av.VideoFrame.from_ndarray(frame, "gray") for frame in frames), None]:
            video.mux(track.encode(frame))
    halves = [stream.getvalue()[:500], stream.getvalue()[500:]]
    recording = dicom.read(save(compressed(dataset(frames, FrameTime=20), syntax, halves), tmp_path / "IM1"))
    assert (recording.frame_count, recording.fps, recording.patient_id) == (3, 50, "0012345")
    assert np.abs(np.stack(list(recording.greys())).astype(int) - frames).mean() < 2


def test_a_file_without_preamble_is_read(expected, tmp_path):
    ds = dataset(GREY)
    del ds.file_meta
    pydicom.dcmwrite(tmp_path / "old", ds, implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(frames_of(tmp_path / "old"), expected)


def test_opening_decodes_only_the_first_frame(tmp_path):
    streams = [*by_pillow(GREY[:1], "JPEG"), b"\xff\xd8 not a picture \xff\xd9", b"\xff\xd8 nor this \xff\xd9"]
    scan = open_scan(save(compressed(dataset(GREY), uid.JPEGBaseline8Bit, streams), tmp_path / "IM1"))
    assert scan.frame_count == 3
    with pytest.raises(Skipped, match="corrupt"):
        list(scan.frames())


@pytest.mark.parametrize("encoding", ["explicit", "RLE", "deflated"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_a_cut_off_file_is_refused_on_opening(encoding, share, tmp_path):
    path = save(ENCODINGS[encoding](), tmp_path / "IM1")
    content = path.read_bytes()
    path.write_bytes(content[: max(140, int(share * len(content)))])
    with pytest.raises(Skipped, match="corrupt"):
        open_scan(path)


@pytest.mark.parametrize(
    ("tags", "fps"),
    [
        ({}, None),
        ({"FrameTime": 0}, None),
        ({"FrameTime": 20, "CineRate": 25}, 50),
        ({"FrameTimeVector": [0, 20, 30]}, 40),
        ({"FrameTime": None, "CineRate": 25}, 25),
        ({"RecommendedDisplayFrameRate": 30}, 30),
    ],
)
def test_frame_rate_is_read_and_never_invented(tags, fps, tmp_path):
    assert open_scan(save(dataset(GREY, **tags), tmp_path / "IM1")).fps == fps


def test_ids_and_spacing(tmp_path):
    scan = open_scan(save(dataset(GREY, SequenceOfUltrasoundRegions=[region(bottom=90)]), tmp_path / "IM1"))
    assert (scan.patient_id, scan.study_id, scan.instance_id) == ("0012345", "1.2.3", "1.2.3.4")
    assert scan.spacing_mm == pytest.approx((0.4, 0.4))  # of 0.4 x 0.5, stretched
    assert "0012345" not in repr(scan)
    resized = dataset(GREY, PatientID="", SequenceOfUltrasoundRegions=[region(right=600)])
    scan = open_scan(save(resized, tmp_path / "IM2"))
    assert (scan.patient_id, scan.spacing_mm) == (None, None)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"SequenceOfUltrasoundRegions": [region(), region(1, 2)]}, Reason.COLOUR_DOPPLER),
        ({"SequenceOfUltrasoundRegions": [region(1, 2), region(3, 3)]}, Reason.SPECTRAL_DOPPLER),
        ({"SequenceOfUltrasoundRegions": [region(), region(2, 1)]}, Reason.M_MODE),
        ({"Modality": "CT"}, Reason.NOT_ULTRASOUND),
        ({"Rows": 30_000, "Columns": 30_000}, Reason.TOO_LARGE),
        ({"NumberOfFrames": 10_001}, Reason.TOO_LARGE),
    ],
)
def test_tags_set_a_file_aside(tags, reason, tmp_path):
    assert reason_for(save(dataset(GREY, **tags), tmp_path / "IM1")) == reason


def test_a_report_and_an_unknown_syntax_are_told_from_damage(tmp_path):
    report = dataset(GREY, SOPClassUID=uid.ComprehensiveSRStorage)
    del report.PixelData, report.Rows
    assert reason_for(save(report, tmp_path / "SR1")) == Reason.NOT_AN_IMAGE
    assert reason_for(save(compressed(dataset(GREY), uid.JPEG2000MC, [b"00"]), tmp_path / "IM1")) == Reason.UNSUPPORTED
