"""Files whose tags mislead, screens that are not one scan, and text that comes late."""

import io
import time
import zlib
from datetime import date
from fractions import Fraction

import av
import cv2
import nibabel
import numpy as np
import polars as pl
import pytest
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.pixels import convert_color_space

from cineloop.sources.formats import dicom
from cineloop.sources.scan import Reason, Skipped, open_scan, scan_from_array
from cineloop.sources.stills import to_still
from tests.sources import screens
from tests.sources.dicoms import by_gdcm, by_pillow, compressed, dataset, region, save
from tests.sources.test_scan import frames_of, write_nifti

HEART, SECTOR = screens.heart()
SCREENS = np.stack([screens.resized(screens.dressed(screens.heart(seed)[0]), 0.5) for seed in range(2)])
GREY = np.stack([cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) for screen in SCREENS])
YBR = convert_color_space(SCREENS, "RGB", "YBR_FULL")
CINE = np.stack([np.roll(HEART // 2, 3 * step, axis=1) * SECTOR for step in range(14)])


def likeness(frame, other):
    """The correlation of two pictures, each cut to what is lit, so that margins do not count."""
    cuts = []
    for picture in (frame, other):
        left, top, width, height = cv2.boundingRect(cv2.medianBlur(picture, 7) // 24)
        cuts.append(cv2.GaussianBlur(to_still(picture[top : top + height, left : left + width]), (0, 0), 2).ravel())
    return np.corrcoef(cuts)[0, 1]


def reason_of(pixels):
    with pytest.raises(Skipped) as caught:
        scan_from_array(np.ascontiguousarray(pixels))
    return caught.value.reason


def write_clip(path, frames, codec="libx264", times=None, aspect=None, container=None, **options):
    with av.open(path, "w", container) as video:
        stream = video.add_stream(codec, 1000 if times else 25, options, bit_rate=4_000_000)
        stream.height, stream.width = frames[0].shape
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "gray")
            frame.pts = times[index] if times else index
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def halved():
    ds, pairs = dataset(YBR, "YBR_FULL_422"), YBR.reshape(-1, 2, 3)
    ds.PixelData = np.column_stack([pairs[:, :, 0], pairs[:, :, 1:].mean(axis=1).astype(np.uint8)]).tobytes()
    return ds


def run_length(ds):
    ds.compress(uid.RLELossless, encoding_plugin="pydicom")
    return ds


def jpeg(frames, **options):
    return compressed(dataset(SCREENS), uid.JPEGBaseline8Bit, by_pillow(frames, "JPEG", quality=97, **options))


def jpeg_2000(frames):
    return compressed(dataset(SCREENS), uid.JPEG2000Lossless, by_pillow(frames, "JPEG2000", no_jp2=True))


STORED = {
    "RGB": lambda: dataset(SCREENS),
    "RGB planes": lambda: dataset(SCREENS, planar=1),
    "YBR": lambda: dataset(YBR),
    "YBR planes": lambda: dataset(YBR, planar=1),
    "YBR 4:2:2": halved,
    "grey": lambda: dataset(GREY),
    "RLE RGB": lambda: run_length(dataset(SCREENS, "RGB")),
    "RLE YBR": lambda: run_length(dataset(YBR, "YBR_FULL")),
    "RLE grey": lambda: run_length(dataset(GREY)),
    "JPEG": lambda: jpeg(SCREENS),
    "JPEG of RGB": lambda: jpeg(SCREENS, keep_rgb=True),
    "JPEG of YBR taken for RGB": lambda: jpeg(YBR, subsampling=0),
    "JPEG grey": lambda: jpeg(GREY),
    "JPEG 2000": lambda: jpeg_2000(SCREENS),
    "JPEG 2000 YBR": lambda: jpeg_2000(YBR),
}


def check_under_every_tag(ds, path, colours=("RGB", "YBR_FULL", "YBR_FULL_422", "MONOCHROME2")):
    for photometric in colours:
        for planar, count in ((0, 2), (1, 2), (None, 2), (0, None)):
            if photometric == "MONOCHROME2" and not count and not ds.file_meta.TransferSyntaxUID.is_compressed:
                continue  # three times as many grey frames would be as long
            ds.PhotometricInterpretation, ds.SamplesPerPixel = photometric, 1 if photometric == "MONOCHROME2" else 3
            for keyword, value in (("PlanarConfiguration", planar), ("NumberOfFrames", count)):
                ds.pop(keyword, None) if value is None else setattr(ds, keyword, value)
            greys = np.stack(list(dicom.read(save(ds, path)).greys()))
            assert greys.shape == GREY.shape, (photometric, planar, count)
            assert np.abs(greys.astype(int) - GREY).mean() < 1.5, (photometric, planar, count)


@pytest.mark.parametrize("stored", STORED)
def test_the_pixel_data_overrules_its_tags(stored, tmp_path):
    check_under_every_tag(STORED[stored](), tmp_path / "IM1")


@pytest.mark.slow
@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless"])
@pytest.mark.parametrize("frames", [SCREENS, YBR], ids=["RGB", "YBR"])
def test_lossless_jpeg_overrules_its_tags(syntax, frames, tmp_path):
    check_under_every_tag(dcmread(by_gdcm(dataset(frames, "RGB"), syntax, tmp_path / "a")), tmp_path / "b")


def test_a_cine_that_lacks_a_third_of_its_frames_is_not_taken_for_half_chroma(tmp_path):
    with pytest.raises(Skipped, match="corrupt"):
        open_scan(save(dataset(SCREENS, "RGB", NumberOfFrames=3), tmp_path / "IM1"))


def test_a_visit_is_named_by_its_tags(tmp_path):
    qualifiers = Dataset()
    qualifiers.UniversalEntityID = "1.2.99"
    tags = {"AccessionNumber": "A77 ", "ContentDate": "20200102", "IssuerOfPatientIDQualifiersSequence": [qualifiers]}
    scan = open_scan(save(dataset(GREY, StudyDate="", **tags), tmp_path / "IM1"))
    assert (scan.issuer, scan.accession, scan.study_date) == ("1.2.99", "A77", date(2020, 1, 2))
    assert not any(private in repr(scan) for private in ("1.2.99", "A77", "2020"))
    assert scan.source_hash == scan.mirrored().source_hash == scan_from_array(GREY).source_hash
    assert scan.source_hash != scan_from_array(GREY[1]).source_hash


def test_a_volume_is_not_a_cine(tmp_path):
    with pytest.raises(Skipped, match="3D volume"):
        open_scan(save(dataset(GREY, SOPClassUID=uid.EnhancedUSVolumeStorage), tmp_path / "IM1"))


@pytest.mark.parametrize("where", ["after the stream", "in the stream", "not deflated"])
def test_long_padding_is_passed_over(where, tmp_path):
    syntax = uid.ExplicitVRLittleEndian if where == "not deflated" else uid.DeflatedExplicitVRLittleEndian
    content, padding = save(dataset(GREY, syntax=syntax), tmp_path / "IM1").read_bytes(), bytes(2**25)
    if where == "in the stream":
        start = 144 + int.from_bytes(content[140:144], "little")
        content, padding = content[:start], zlib.compress(zlib.decompress(content[start:], -15) + padding, 1, -15)
    (tmp_path / "IM1").write_bytes(content + padding)
    started = time.process_time()
    np.testing.assert_array_equal(frames_of(open_scan(tmp_path / "IM1")), frames_of(scan_from_array(GREY)))
    assert time.process_time() - started < 2


def test_echocps_pixdim_is_not_trusted(tmp_path):
    image = nibabel.Nifti1Image(CINE[:2].T, np.diag([0.2, 0.9, 1, 1]))
    image.header.set_xyzt_units("mm")
    image.to_filename(path := tmp_path / "001_r_image.nii")
    np.testing.assert_array_equal(open_scan(path).first_frame, scan_from_array(CINE[:2]).first_frame)
    assert open_scan(path).spacing_mm is None


@pytest.mark.parametrize("kind", ["video", "PixelAspectRatio", "region", "NIfTI", "PNG"])
@pytest.mark.parametrize(("across", "down"), [(3, 2), (2, 3)])
def test_pixels_are_made_square(kind, across, down, tmp_path):
    size = 1280 // across, 960 // down
    squeezed = np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in CINE[:2]])
    path, box = tmp_path / "a", region(right=size[0], bottom=size[1])
    box.PhysicalDeltaX, box.PhysicalDeltaY = across / 100, down / 100
    if kind == "video":
        write_clip(path, squeezed, aspect=Fraction(across, down), container="mp4")
    elif kind == "NIfTI":
        image = nibabel.Nifti1Image(squeezed.T, np.diag([across / 10, down / 10, 1, 1]))
        image.header.set_xyzt_units("mm")
        path.write_bytes(image.to_bytes())
    elif kind == "PNG":
        Image.fromarray(squeezed[0]).save(path, "PNG", dpi=(600 / across, 600 / down))
    else:
        tags = {"SequenceOfUltrasoundRegions": [box]} if kind == "region" else {kind: [down, across]}
        save(dataset(squeezed, **tags), path)
    scan, square = open_scan(path), scan_from_array(CINE[0]).first_frame
    assert scan.first_frame.shape == pytest.approx(square.shape, abs=8)
    assert likeness(scan.first_frame, square) > 0.97
    assert scan.spacing_mm == (pytest.approx((0.2, 0.2)) if kind in ("region", "NIfTI") else None)
    if kind != "video":
        np.testing.assert_array_equal(scan.former_frames, [scan_from_array(squeezed[0]).first_frame])
    mask = next(scan.masks(write_nifti(tmp_path / "m.nii", (squeezed[: scan.frame_count] > 0) * np.uint8(3))))
    assert set(np.unique(mask)) == {0, 3}
    assert np.mean((mask > 0) == (scan.first_frame > 0)) > 0.96


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "mpeg2video"), ("a.m2ts", "libx264"), ("cut.ts", "libx264")])
def test_a_transport_stream_is_read(name, codec, tmp_path):
    path = write_clip(
        tmp_path / name, [GREY[0]] * 12, codec, g="4", sc_threshold="1000000000" if "mpeg" in codec else "0"
    )
    if name == "cut.ts":  # in the middle of a packet, and of the first key frame
        path.write_bytes(path.read_bytes()[2000:])
    scan = open_scan(path)
    assert (len(frames_of(scan)), scan.fps) == (8 if name == "cut.ts" else 12, 25)
    assert likeness(scan.first_frame, scan_from_array(GREY[0]).first_frame) > 0.97


def test_frame_rates_come_from_the_frames_own_times(tmp_path):
    first, *rest = (Image.fromarray(frame[::4, ::4]) for frame in CINE[:4])
    for name in ("a.webp", "a.png"):
        first.save(tmp_path / name, save_all=True, append_images=rest, duration=[30, 40, 30, 60], lossless=True)
    write_clip(tmp_path / "a.mkv", CINE[:4, ::4, ::4], times=[0, 30, 70, 120])
    assert [open_scan(path).fps for path in tmp_path.iterdir()] == pytest.approx([25] * 3)


@pytest.mark.parametrize(("length", "shade"), [(3, 0), (40, 0), (8, 255)])
def test_a_fade_in_is_passed_over(length, shade):
    shares = np.minimum(np.arange(length + 5) / length, 1)[:, None, None]
    clip = np.rint(GREY[0] * shares + shade * (1 - shares)).astype(np.uint8)
    scan = scan_from_array(clip)
    assert scan.first_index >= 0.95 * length
    np.testing.assert_array_equal(frames_of(scan)[scan.first_index], scan.first_frame)
    assert likeness(scan.first_frame, scan_from_array(GREY[0]).first_frame) > 0.99
    if length == 3:
        np.testing.assert_array_equal(scan.former_frames, [scan_from_array(clip[1]).first_frame])


def test_contrast_that_arrives_at_once_is_no_fade():
    clip = np.stack([cv2.circle(CINE[0].copy(), (345, 220), 1 + 15 * step, 70, -1) for step in range(6)])
    assert scan_from_array(clip).first_index == 0


@pytest.mark.parametrize("axes", ["rows first", "rows first, apex down", "RGB"])
def test_nifti_axes(axes, tmp_path):
    stored = {"rows first": GREY.transpose(1, 2, 0), "rows first, apex down": GREY.transpose(1, 2, 0)[::-1]}
    pixels = stored.get(axes, SCREENS.transpose(2, 1, 0, 3)[:, :, :, None])
    nibabel.save(nibabel.Nifti1Image(pixels, np.eye(4)), tmp_path / "a.nii.gz")
    same = {"rows first": GREY, "rows first, apex down": GREY[:, ::-1], "RGB": SCREENS}[axes]
    np.testing.assert_array_equal(frames_of(open_scan(tmp_path / "a.nii.gz")), frames_of(scan_from_array(same)))


ONE, OTHER = GREY
CUT_OUT = screens.resized(HEART[45:435, 60:580], 0.5)
LINEAR = screens.resized(screens.linear()[0][60:410, 110:530], 0.5)
NOT_ONE_SCAN = {
    "side by side": (np.hstack([ONE, OTHER]), Reason.SEVERAL_PANES),
    "stacked": (np.vstack([ONE, OTHER]), Reason.SEVERAL_PANES),
    "four": (np.block([[ONE, OTHER], [OTHER, ONE]]), Reason.SEVERAL_PANES),
    "touching": (np.hstack([CUT_OUT[:, :-20], CUT_OUT[:, 20:]]), Reason.SEVERAL_PANES),
    "apex down": (np.hstack([ONE, OTHER])[::-1], Reason.SEVERAL_PANES),
    "linear pair": (np.hstack([LINEAR, LINEAR // 2]), Reason.SEVERAL_PANES),
    "on its side": (np.rot90(ONE), Reason.UNSUPPORTED),
    "smeared": (YBR[0].ravel()[: ONE.size].reshape(ONE.shape), Reason.CORRUPT),
    "YBR as RGB": (YBR[0], Reason.CORRUPT),
    "negative": (255 - ONE, Reason.NO_SCAN),
    "noise": (np.random.default_rng(0).integers(0, 256, ONE.shape, np.uint8), Reason.NO_SCAN),
    "banner alone": (ONE[:20], Reason.NO_SCAN),
}


@pytest.mark.parametrize("name", NOT_ONE_SCAN)
def test_what_is_not_one_scan_is_set_aside(name):
    pixels, reason = NOT_ONE_SCAN[name]
    assert reason_of(pixels) == reason


@pytest.mark.parametrize("size", [(128, 128), (200, 400)])
def test_a_crop_from_inside_the_sector_is_kept(size):
    assert scan_from_array(cv2.resize(HEART[200:380, 200:440], size, interpolation=cv2.INTER_AREA)).first_frame.any()


def test_a_coloured_marker_in_a_corner_is_not_flow():
    screen = screens.dressed(screens.linear()[0] // 2)
    cv2.circle(screen, (130, 80), 14, (40, 120, 255), -1)
    assert scan_from_array(screen).first_frame.shape == pytest.approx((350, 420), abs=6)


def test_regions_that_lie_apart_are_panes(tmp_path):
    left, right, zoom = region(right=150, bottom=200), region(right=310, bottom=200), region(right=100, bottom=100)
    right.RegionLocationMinX0 = 160
    assert open_scan(save(dataset(GREY, SequenceOfUltrasoundRegions=[left, left, zoom]), tmp_path / "IM1"))
    with pytest.raises(Skipped, match="several panes") as caught:
        open_scan(save(dataset(GREY, SequenceOfUltrasoundRegions=[left, right]), tmp_path / "IM2"))
    assert caught.value.patient_id == "0012345"


LATE = {
    "name": (np.s_[5:], lambda frame: screens.write(frame, "COX SARA 1970", (250, 340))),
    "across the edge": (np.s_[5:12], lambda frame: screens.write(frame, "COX SARA 1970", (440, 260))),
    "in the last frame": (np.s_[-1:], lambda frame: screens.write(frame, "MILLER HELEN", (250, 340), size=0.7)),
    "calliper": (np.s_[5:], lambda frame: cv2.drawMarker(frame, (300, 330), 255, cv2.MARKER_TILTED_CROSS, 12, 2)),
}


@pytest.mark.parametrize("name", LATE)
def test_what_is_written_later_is_erased(name):
    when, draw = LATE[name]
    clip = CINE.copy()
    for frame in clip[when]:
        draw(frame)
    scan, clean = scan_from_array(clip), frames_of(scan_from_array(CINE))
    frames = frames_of(scan)
    assert frames.max() <= CINE.max() < clip.max()
    np.testing.assert_array_equal(frames[:5], clean[:5])
    assert np.mean(frames != clean) < 0.03
    np.testing.assert_array_equal(list(scan.frames([0, 1, 1, 6, 13])), frames[[0, 1, 1, 6, 13]])


def test_a_faint_name_that_stays_still_is_erased_from_the_still():
    clip = np.stack([screens.write(frame.copy(), "COX SARA 1970", (250, 380), (75,) * 3) for frame in CINE])
    scan, alone, clean = (scan_from_array(pixels) for pixels in (clip, clip[0], CINE))
    ink = alone.first_frame.astype(int) - clean.first_frame > 30
    assert ink.sum() > 200
    assert np.mean(scan.first_frame[ink] > 60) < 0.02
    np.testing.assert_array_equal(scan.former_frames, [alone.first_frame])


@pytest.mark.parametrize("count", [1, 8])
def test_a_bold_name_is_erased(count):
    clip = CINE[:count].copy()
    for frame in clip:
        cv2.putText(frame, "JOAN HILL", (210, 330), cv2.FONT_HERSHEY_SIMPLEX, 1.5, 255, 4, cv2.LINE_AA)
    assert np.count_nonzero(frames_of(scan_from_array(clip)) > 200) < 0.1 * np.count_nonzero(clip > 200)


def test_a_shower_of_bubbles_is_not_writing():
    clip, rng = CINE.copy(), np.random.default_rng(0)
    for frame in clip[3:]:
        for x, y in rng.integers((315, 170), (375, 270), (60, 2)):
            cv2.ellipse(frame, (int(x), int(y)), (2, 1), 0, 0, 360, 255, -1)
    assert np.count_nonzero(frames_of(scan_from_array(clip)) == 255) == np.count_nonzero(clip == 255)


@pytest.mark.parametrize("kind", ["blurred", "JPEG", "hard"])
def test_a_soft_edged_mask_is_refused(kind, tmp_path):
    mask = cv2.circle(cv2.circle(np.zeros_like(HEART), (320, 250), 70, 128, -1), (320, 250), 50, 255, -1)
    image = Image.fromarray(cv2.GaussianBlur(mask, (3, 3), 0) if kind == "blurred" else mask)
    image.save(file := io.BytesIO(), "JPEG" if kind == "JPEG" else "PNG")
    (tmp_path / "m.png").write_bytes(file.getvalue())
    masks = scan_from_array(HEART).masks(tmp_path / "m.png")
    if kind == "hard":
        assert set(np.unique(next(masks))) == {0, 128, 255}
    else:
        with pytest.raises(Skipped, match=r"bad mask.*edges are soft"):
            next(masks)


def test_the_shared_odd_files(shared_data):
    reference = open_scan(shared_data / "odd_files/reference.dcm").first_frame
    for name, outcome in pl.read_csv(shared_data / "odd_files/expected.csv").rows():
        if outcome.startswith("set aside"):
            with pytest.raises(Skipped, match="several panes"):
                open_scan(shared_data / "odd_files" / name)
            continue
        frame = open_scan(shared_data / "odd_files" / name).first_frame
        assert likeness(frame, reference) > 0.95, name
        assert frame.mean() == pytest.approx(reference.mean(), rel=0.1), name


def test_a_faint_name_is_erased_from_a_clip_that_brightens_a_little():
    def clip(name):
        frames = [screens.write(CINE[at % len(CINE)].copy(), name, (250, 380), (75,) * 3) for at in range(16)]
        return np.stack([frame * (0.7 + 0.01 * min(at, 12)) for at, frame in enumerate(frames)]).astype(np.uint8)

    named = clip("COX SARA 1970")
    scan, alone, clean = (scan_from_array(pixels) for pixels in (named, named[0], clip("")[0]))
    ink = alone.first_frame.astype(int) - clean.first_frame > 20
    assert (scan.first_index, ink.sum() > 200) == (0, True)
    assert np.mean(scan.first_frame[ink] > 42) < 0.02
