"""Pictures, videos, NIfTI, arrays and masks."""

import gzip
import os
import pickle
import struct
import subprocess
import sys
import tracemalloc
import zlib

import av
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cineloop.sources.formats.picture import decode_still
from cineloop.sources.scan import Reason, Skipped, open_scan, scan_from_array
from cineloop.sources.stills import as_png, to_still
from tests.sources import screens

CLIP = np.stack([screens.resized(screens.heart(seed)[0], 0.25) for seed in range(4)])
STILL = np.random.default_rng(0).integers(0, 256, (112, 112), np.uint8)


@pytest.fixture(scope="module")
def expected():
    return frames_of(scan_from_array(CLIP))


def frames_of(scan):
    return np.stack(list(scan.frames()))


def reason_for(path):
    with pytest.raises(Skipped) as caught:
        frames_of(open_scan(path))
    assert path.name not in caught.value.detail
    return caught.value.reason


def write_video(path, frames, codec, layout, **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 50, options)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape, layout
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(screens.rgb(frame), format="rgb24")))
        container.mux(stream.encode())
    return path


def write_nifti(path, frames, kind=nibabel.Nifti1Image):
    header = kind.header_class(endianness=">" if frames.dtype.byteorder == ">" else "<")
    nibabel.save(kind(frames.T, np.eye(4), header, dtype=frames.dtype), path)
    return path


@given(st.integers(1, 500), st.integers(1, 500))
def test_a_still_keeps_its_proportions_and_is_padded_at_the_end(height, width):
    still = to_still(np.full((height, width), 200, np.uint8))
    rows, columns = (max(1, round(112 * side / max(height, width))) for side in (height, width))
    assert still.shape == (112, 112)
    assert (still[:rows, :columns] == 200).all()
    assert np.count_nonzero(still) == rows * columns


def test_a_still_is_antialiased():
    stripes = np.tile(np.array([0, 255], np.uint8), (560, 280))
    assert np.abs(to_still(stripes).astype(int) - 128).max() < 20


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_a_prepared_still_stays_as_it_comes(mode, tmp_path):
    Image.fromarray(STILL).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(open_scan(tmp_path / "a.png").first_frame, STILL)
    np.testing.assert_array_equal(scan_from_array(STILL).first_frame, STILL)


@pytest.mark.parametrize("kind", ["16 bits", "palette", "alpha", "EXIF", "BMP", "TIFF"])
def test_every_kind_of_picture_gives_the_same_pixels(kind, expected, tmp_path):
    image, options = Image.fromarray(CLIP[0]), {"format": kind if kind in ("BMP", "TIFF") else "PNG"}
    if kind == "16 bits":
        image = Image.fromarray(CLIP[0].astype(np.uint16) * 257)
    elif kind == "palette":
        image = Image.fromarray(255 - CLIP[0])
        image.putpalette(np.repeat(np.arange(255, -1, -1, dtype=np.uint8), 3).tobytes())
    elif kind == "alpha":
        clear = (CLIP[0] == 0) * np.uint8(255)
        image = Image.fromarray(np.dstack([CLIP[0] | clear, ~clear]))
    elif kind == "EXIF":
        image, options["exif"] = image.transpose(Image.Transpose.ROTATE_90), Image.Exif()
        options["exif"][0x0112] = 6
    image.save(tmp_path / "wrong.mp4", **options)
    np.testing.assert_array_equal(open_scan(tmp_path / "wrong.mp4").first_frame, expected[0])


@pytest.mark.parametrize(("duration", "fps"), [([30, 40, 30, 60], 25), (0, None)])
def test_a_gif_is_a_clip(duration, fps, expected, tmp_path):
    first, *rest = map(Image.fromarray, CLIP)
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=duration)
    scan = open_scan(tmp_path / "a.gif")
    assert scan.fps == fps
    np.testing.assert_array_equal(frames_of(scan), expected)


@pytest.mark.parametrize(("name", "codec", "layout"), [("a.mkv", "ffv1", "gray"), ("a:b.avi", "rawvideo", "bgr24")])
def test_lossless_video_gives_the_same_pixels(name, codec, layout, expected, tmp_path):
    scan = open_scan(write_video(tmp_path / name, CLIP, codec, layout))
    assert (scan.frame_count, scan.fps) == (4, 50)
    np.testing.assert_array_equal(frames_of(scan), expected)


@pytest.mark.parametrize(("name", "codec", "layout"), [("a.avi", "mjpeg", "yuvj420p"), ("a.mp4", "mpeg4", "yuv420p")])
def test_video_luma_is_full_range(name, codec, layout, tmp_path):
    ramp = np.tile(np.linspace(0, 255, 112).astype(np.uint8), (3, 112, 1))
    scan = open_scan(write_video(tmp_path / name, ramp, codec, layout, qmax="2"))
    frames = frames_of(scan)
    assert np.abs(frames.astype(int) - ramp).max() <= 4
    np.testing.assert_array_equal(frames[0], scan.first_frame)


def test_black_opening_frames_do_not_decide_the_crop(expected):
    scan = scan_from_array(np.concatenate([0 * CLIP[:2], CLIP]))
    np.testing.assert_array_equal(scan.first_frame, expected[0])
    np.testing.assert_array_equal(frames_of(scan)[2:], expected)


@pytest.mark.parametrize(
    "frames", [CLIP, CLIP.view(np.int8), CLIP.astype(">i2"), CLIP.astype("f4"), CLIP / 255, CLIP.astype("u2") * 257]
)
@pytest.mark.parametrize(("name", "kind"), [("a.nii.gz", nibabel.Nifti1Image), ("a.nii", nibabel.Nifti2Image)])
def test_nifti_of_any_type_gives_the_same_pixels(frames, name, kind, expected, tmp_path):
    scan = open_scan(write_nifti(tmp_path / name, frames, kind))
    assert (scan.fps, scan.spacing_mm) == (None, None)
    np.testing.assert_array_equal(frames_of(scan), expected)


def test_a_long_nifti_streams_in_small_memory(tmp_path):
    clip = np.tile(CLIP, (100, 1, 1))
    scan = open_scan(write_nifti(tmp_path / "a.nii.gz", clip))
    tracemalloc.start()
    count = sum(1 for _ in scan.frames())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400
    assert peak < clip.nbytes / 10


@pytest.mark.parametrize("mirror", [False, True])
def test_masks_are_cropped_and_turned_with_the_image(mirror, tmp_path):
    clip = CLIP[:, ::-1]
    scan = open_scan(write_nifti(tmp_path / "a.nii.gz", clip))
    assert scan.turned
    upright = scan.first_frame
    scan = scan.mirrored() if mirror else scan
    masks = np.stack(list(scan.masks(write_nifti(tmp_path / "m.nii.gz", (clip > 90) * np.float32(3)))))
    np.testing.assert_array_equal(scan.first_frame, upright[:, :: -1 if mirror else 1])
    np.testing.assert_array_equal(masks, (frames_of(scan) > 90) * 3)


def test_a_palette_mask_gives_its_indices(tmp_path):
    mask = Image.fromarray(STILL % 4)
    mask.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    mask.save(tmp_path / "m.png")
    np.testing.assert_array_equal(next(scan_from_array(STILL).masks(tmp_path / "m.png")), STILL % 4)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
def test_a_grey_mask_saved_with_more_channels_gives_its_values(mode, tmp_path):
    Image.fromarray(STILL % 4).convert(mode).save(tmp_path / "m.png")
    np.testing.assert_array_equal(next(scan_from_array(STILL).masks(tmp_path / "m.png")), STILL % 4)


def test_a_mask_in_colours_is_refused(tmp_path):
    Image.fromarray(np.eye(3, dtype=np.uint8)[STILL % 3] * 255).save(tmp_path / "m.png")
    with pytest.raises(Skipped, match="in colour"):
        list(scan_from_array(STILL).masks(tmp_path / "m.png"))


@pytest.mark.parametrize("mask", [CLIP[:3], np.tile(CLIP, (2, 1, 1)), CLIP[:, 1:], CLIP / 7, None])
def test_a_mask_that_does_not_fit_is_refused(mask, tmp_path):
    path = tmp_path / "m.nii" if mask is None else write_nifti(tmp_path / "m.nii", mask)
    with pytest.raises(Skipped, match="bad mask"):
        list(scan_from_array(CLIP).masks(path))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.avi", "a.mp4", "a.nii.gz"])
def test_a_cut_off_file_is_corrupt(name, tmp_path):
    path = tmp_path / name
    if name in ("a.png", "a.jpg"):
        Image.fromarray(STILL).save(path)
    elif name == "a.nii.gz":
        write_nifti(path, CLIP)
    else:
        write_video(path, np.tile(CLIP, (5, 1, 1)), "mjpeg", "yuvj420p")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert reason_for(path) == Reason.CORRUPT


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", Reason.CORRUPT),
        (b"%PDF-1.7", Reason.NOT_AN_IMAGE),
        (b"ffconcat version 1.0\nfile other.mp4\n", Reason.NOT_AN_IMAGE),
        (gzip.compress(b"notes"), Reason.NOT_AN_IMAGE),
    ],
)
def test_other_files_are_named_for_what_they_are(content, reason, tmp_path):
    (tmp_path / "smith.png").write_bytes(content)
    assert reason_for(tmp_path / "smith.png") == reason


def test_what_cannot_be_read_is_skipped_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert reason_for(tmp_path / "pipe") == Reason.CORRUPT
    assert reason_for(tmp_path / "gone") == reason_for(tmp_path) == Reason.UNREADABLE


@pytest.mark.parametrize("side", [5_000, 10_000, 60_000])
def test_size_is_refused_from_the_header_alone(side, tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    start = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "a.png").write_bytes(start + b"\0\0\0\0IDAT")
    nifti = nibabel.Nifti2Header()
    nifti.set_data_shape((640, 480, 3 * side))
    (tmp_path / "a.nii").write_bytes(nifti.binaryblock)
    assert reason_for(tmp_path / "a.png") == reason_for(tmp_path / "a.nii") == Reason.TOO_LARGE


@given(st.integers(1, 90), st.integers(1, 700), st.sampled_from([0.001, 0.05, 0.6, 1]), st.booleans())
def test_any_pixels_give_a_scan_or_a_reason(height, width, density, blocky):
    rng = np.random.default_rng(height)
    pixels = rng.integers(0, 256, (height, width), np.uint8) * (rng.random((height, width)) < density)
    pixels = pixels[np.arange(height) // 9][:, np.arange(width) // 9] if blocky else pixels
    try:
        assert scan_from_array(pixels).first_frame.size
    except Skipped as skipped:
        assert pickle.loads(pickle.dumps(skipped)).reason in set(Reason) - {Reason.CORRUPT}  # noqa: PT017


@pytest.mark.parametrize("pixels", [np.zeros(5), np.zeros((2, 3, 4, 5)), np.array([["a"]])])
def test_an_array_of_another_shape_is_refused(pixels):
    with pytest.raises(Skipped, match="Pass numbers"):
        scan_from_array(pixels)


@pytest.mark.slow
def test_a_picture_needs_no_other_decoder(tmp_path):
    Image.fromarray(CLIP[0]).save(tmp_path / "a.png")
    code = "import sys; from cineloop.sources.scan import open_scan; open_scan(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.png"], text=True).split()
    assert not {"pydicom", "av", "nibabel"} & set(loaded)


@pytest.mark.parametrize("shades", [4, 256], ids=["one chunk", "several chunks"])
def test_a_prepared_still_is_read_exactly_and_damage_is_noticed(shades):
    pixels = np.random.default_rng(0).integers(0, shades, (112, 112), np.uint8)
    content = bytearray(as_png(pixels))
    assert (content.count(b"IDAT") > 1) == (shades == 256)
    np.testing.assert_array_equal(decode_still(bytes(content)), pixels)
    content[len(content) // 3] ^= 1
    assert decode_still(bytes(content)) is None
