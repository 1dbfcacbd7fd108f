"""Cropping, blanking and setting aside, on drawn screens and on real files."""

import cv2
import nibabel
import numpy as np
import pytest
from PIL import Image

from cineloop.sources.scan import Reason, Skipped, open_scan, scan_from_array
from tests.sources import screens

HEART, SECTOR = screens.heart()
SEPIA = (1.3, 0.95, 0.5)
LOOKS = [
    pytest.param(lambda screen: screen, id="lossless"),
    pytest.param(lambda screen: screens.jpeg(screen, 60), id="JPEG", marks=pytest.mark.slow),
    pytest.param(lambda screen: screens.jpeg(screens.resized(screen, 0.5), 85), id="small", marks=pytest.mark.slow),
    pytest.param(lambda screen: screens.jpeg(screens.resized(screen, 2.2), 85), id="large", marks=pytest.mark.slow),
]
SCANS = {
    "sector": lambda: (HEART, SECTOR),
    "dim": lambda: (HEART // 4, SECTOR),
    "sepia": lambda: (screens.rgb(HEART, SEPIA), SECTOR),
    "narrow": lambda: screens.heart(half_angle=18),
    "convex": lambda: screens.heart(apex=(320, -40), depth=460, half_angle=30, near=110),
    "linear": screens.linear,
}
OTHER_MODES = {
    "flow": (screens.colour_flow, {"bar": False}, Reason.COLOUR_DOPPLER),
    "a small jet": (screens.colour_flow, {"radius": 6, "bar": False, "both_ways": False}, Reason.COLOUR_DOPPLER),
    "an empty box": (screens.colour_flow, {"radius": 0}, Reason.COLOUR_DOPPLER),
    "flow on sepia": (screens.colour_flow, {"bar": False, "tint": SEPIA}, Reason.COLOUR_DOPPLER),
    "spectrum": (screens.spectral, {}, Reason.SPECTRAL_DOPPLER),
    "no baseline": (screens.spectral, {"baseline": None}, Reason.SPECTRAL_DOPPLER),
    "no sector": (screens.spectral, {"inset": False}, Reason.SPECTRAL_DOPPLER),
    "M-mode": (screens.m_mode, {}, Reason.M_MODE),
    "M-mode touching": (screens.m_mode, {"top": 180}, Reason.M_MODE),
    "M-mode alone": (screens.m_mode, {"inset": False, "top": 60}, Reason.M_MODE),
}


def box_of(mask):
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.s_[top : top + height, left : left + width]


def clip_of(first, *later):
    """Later frames go through the crop of the first, so they show what it keeps."""
    return list(scan_from_array(np.stack([first, *later])).frames())


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("name", SCANS)
def test_the_scan_is_kept_and_the_rest_blanked(name, look):
    picture, sector = SCANS[name]()
    screen = look(screens.dressed(picture))
    inside = cv2.resize(sector.astype(np.uint8), screen.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    _, kept_inside, kept_outside = clip_of(screen, screens.rgb(inside * 50), screens.rgb((1 - inside) * 50))
    assert np.count_nonzero(kept_inside) > 0.99 * inside.sum()
    assert np.count_nonzero(kept_outside) < 0.08 * inside.sum()
    assert not scan_from_array(screen).turned


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("name", SCANS)
def test_only_a_sector_is_turned_apex_up(name, look):
    assert scan_from_array(look(screens.dressed(SCANS[name]()[0])[::-1].copy())).turned == (name != "linear")


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("name", OTHER_MODES)
def test_other_modes_are_set_aside(name, look):
    draw, settings, reason = OTHER_MODES[name]
    with pytest.raises(Skipped) as caught:
        scan_from_array(look(draw(**settings)))
    assert caught.value.reason == reason
    assert max(caught.value.preview.shape) == 112


def test_a_preview_has_no_banner():
    screen = screens.colour_flow()
    screen[:38] = screens.write(np.full_like(screen, (0, 120, 0)), "DOE, JANE", (10, 24), (0, 255, 0))[:38]
    with pytest.raises(Skipped) as caught:
        scan_from_array(screen)
    red, green, _ = caught.value.preview[:80].astype(int).T
    assert (green - red).max() < 60


@pytest.mark.parametrize("hidden", [np.s_[170:, :250], np.s_[150:270], np.s_[300:, 440:]])
def test_what_is_black_at_first_is_kept_when_it_lights_up(hidden):
    shadowed = HEART.copy()
    shadowed[hidden] = 0
    _, later = clip_of(screens.dressed(shadowed), screens.rgb(SECTOR * 50))
    assert np.count_nonzero(later) > 0.99 * SECTOR.sum()


@pytest.mark.parametrize("at", [(20, 345), (330, 110), (200, 380), (470, 340), (330, 410)])
def test_a_name_over_the_sector_is_erased(at):
    dim = HEART // 2
    frame = scan_from_array(screens.write(screens.dressed(dim), "DOE JANE 1970", at)).first_frame
    assert frame.max() <= dim.max()


def test_a_name_is_erased_from_a_scan_with_nothing_else_on_it():
    dim = HEART // 2
    assert scan_from_array(screens.write(screens.rgb(dim), "MILLER HELEN", (260, 400))).first_frame.max() <= dim.max()


def test_dark_letters_on_a_light_label_are_erased():
    screen = screens.dressed(HEART // 2)
    screen[330:350, 440:600] = 220
    frame = scan_from_array(screens.write(screen, "DOE JANE 1970", (444, 345), (0, 0, 0))).first_frame
    assert np.count_nonzero(frame > 200) < 100  # of 1,500 in the sector


@pytest.mark.parametrize("colour", [screens.WHITE, screens.GREEN, (255, 90, 40)])
def test_a_sweeping_ecg_goes_and_bubbles_stay(colour):
    dim = HEART // 3
    first = screens.dressed(dim, ecg_row=400, ecg_colour=colour)
    swept = screens.ecg(screens.rgb(dim), 400, colour, shift=50)
    bubbles = screens.rgb(dim)
    spots = [(340, 200), (350, 260), (300, 380), (345, 385), (320, 100)]
    for spot in spots:
        cv2.circle(bubbles, spot, 2, (255, 255, 255), -1)
    first, swept, bubbles = clip_of(first, swept, bubbles)
    assert max(first.max(), swept.max()) <= dim.max() + 30
    assert np.count_nonzero(bubbles == 255) == 13 * len(spots)


def test_bubbles_in_the_first_frame_are_not_taken_for_writing():
    picture = HEART.copy()
    for x, y in np.mgrid[325:365:13, 175:270:15].reshape(2, -1).T:
        cv2.circle(picture, (int(x), int(y)), 2, 255, -1)
    frame = scan_from_array(screens.dressed(picture)).first_frame
    assert np.count_nonzero(frame == 255) == np.count_nonzero(picture == 255)


@pytest.mark.parametrize("picture", [HEART, screens.linear()[0], screens.linear()[0][60:410, 110:530]])
def test_a_clean_frame_loses_nothing(picture):
    frame = scan_from_array(picture).first_frame
    np.testing.assert_array_equal(frame[box_of(frame > 0)], picture[box_of(picture > 0)])


@pytest.mark.parametrize("paper", [0, 255])
def test_a_page_of_text_is_no_scan(paper):
    page = np.full((480, 640, 3), paper, np.uint8)
    for line in range(15):
        screens.write(page, "DOE JANE  LVEF 55 %  normal study", (20, 30 + 25 * line), (255 - paper,) * 3)
    with pytest.raises(Skipped, match="no scan found"):
        scan_from_array(page)


@pytest.mark.slow
def test_real_files_have_the_right_outcome(shared_data):
    in_colour = {"US-PAL-8-10x-echo", "examples_jpeg2k.dcm", "ExplVR_BigEnd.dcm"}
    for path in [*shared_data.glob("dicom/*"), *shared_data.glob("clips/*")]:
        if path.name in in_colour:
            with pytest.raises(Skipped, match="colour Doppler"):
                open_scan(path)
            continue
        scan = open_scan(path)
        assert not scan.turned, path.name
        assert [frame.shape for frame in scan.frames()] == [scan.first_frame.shape] * scan.frame_count


@pytest.mark.slow
def test_a_real_name_inside_the_scan_is_erased(shared_data):
    frame = open_scan(shared_data / "dicom/YBR_FULL-RLE.dcm").first_frame
    assert frame.shape == pytest.approx((368, 400), abs=6)
    assert frame[300:350, 15:90].max() < 120


@pytest.mark.slow
def test_camus_is_unchanged(shared_data):
    for path in sorted(shared_data.glob("camus_224/images/*.png"))[::9]:
        np.testing.assert_array_equal(open_scan(path).first_frame, Image.open(path), path.name)
    path = shared_data / "camus_nifti/patient0001/patient0001_4CH_half_sequence.nii.gz"
    scan = open_scan(path)
    assert scan.spacing_mm == (0.308, 0.308)
    np.testing.assert_array_equal(list(scan.frames()), np.asarray(nibabel.load(path).dataobj).T)


@pytest.mark.parametrize("at", [(200, 340), (275, 60)], ids=["inside", "across the edge"])
def test_a_name_is_erased_from_a_sector_that_is_cut_out_already(at):
    picture = np.maximum(HEART // 2, 9)[box_of(SECTOR)] * SECTOR[box_of(SECTOR)]
    np.testing.assert_array_equal(scan_from_array(picture).first_frame, picture)
    np.testing.assert_array_equal(scan_from_array(picture[::-1]).first_frame, picture)
    named = screens.write(picture.copy(), "MILLER HELEN", at)
    assert scan_from_array(named).first_frame.max() <= picture.max()
