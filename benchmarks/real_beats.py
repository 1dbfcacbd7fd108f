"""One heartbeat from each public four-chamber clip, ready for contrast to be drawn in.

The chambers' outlines are model-labelled and rough. They only place the drawing: the grader never sees them.
"""

from pathlib import Path

import av
import nibabel as nib
import numpy as np
import pydicom

from cineloop.phantoms.replay import Heartbeat
from cineloop.phantoms.ultrasound import Sector

KEPT_ASIDE = "dicom/DIRW0007"  # for final scores only
NO_CAVITY = "clips/pericardial-effusion_a4c.mp4"  # its LV closes in systole, so it gets contrast but no bubbles

# Key frames; the sector's apex, depth and half angle; LV, LA, RA and RV relaxed; the same contracted.
BEATS = {
    "clips/normal_a4c.mp4": (
        (2, 22, 52),
        ((311, 12), 368, 38),
        [[342, 284, 315, 78, 66], [342, 298, 345, 360, 30], [238, 285, 255, 330, 36], [222, 268, 222, 165, 34]],
        [[337, 250, 318, 90, 42], [340, 264, 338, 365, 34], [225, 240, 235, 335, 48], [222, 225, 232, 160, 22]],
    ),
    "dicom/examples_ybr_color.dcm": (
        (21, 32, 51),
        ((170, 14), 187, 43),
        [[182, 138, 170, 54, 24], [182, 144, 180, 162, 15], [140, 138, 140, 164, 14], [136, 132, 136, 88, 13]],
        [[176, 122, 170, 60, 17], [177, 130, 176, 168, 18], [132, 128, 134, 164, 18], [134, 122, 136, 90, 11]],
    ),
    "camus_nifti/patient0001/patient0001_4CH_half_sequence.nii.gz": (
        (0, 19, 0),
        ((274, 0), 388, 45),
        [[302, 258, 268, 50, 52], [305, 280, 310, 335, 42], [190, 262, 195, 320, 36], [185, 252, 185, 115, 22]],
        [[300, 238, 275, 62, 38], [310, 255, 312, 345, 56], [190, 245, 192, 325, 38], [195, 232, 192, 130, 15]],
    ),
    NO_CAVITY: (
        (24, 34, 56),
        ((388, 30), 480, 40),
        [[385, 335, 365, 175, 45], [385, 355, 385, 410, 35], [275, 345, 270, 400, 30], [295, 335, 305, 240, 20]],
        [[385, 340, 375, 200, 12], [372, 365, 372, 400, 16], [295, 340, 290, 410, 45], [285, 330, 310, 250, 28]],
    ),
    KEPT_ASIDE: (
        (6, 26, 61),
        ((286, 30), 362, 40),
        [[312, 268, 282, 95, 46], [318, 285, 318, 345, 34], [212, 262, 232, 335, 46], [205, 250, 215, 165, 32]],
        [[310, 242, 288, 102, 35], [312, 260, 312, 352, 42], [222, 248, 232, 335, 42], [218, 234, 225, 175, 22]],
    ),
}


def real_beat(data: Path, name: str) -> Heartbeat:
    key_frames, geometry, relaxed, contracted = BEATS[name]
    frames = _screens(data / name)
    return Heartbeat(frames, key_frames, Sector(*frames.shape[1:], *geometry), np.array(relaxed), np.array(contracted))


def _screens(path: Path) -> np.ndarray:
    """Whole grey screens, with their text, so that the study is cropped as a user's file would be."""
    if path.suffix == ".mp4":
        with av.open(path) as video:
            return np.stack([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])
    if path.suffix == ".gz":
        return np.ascontiguousarray(np.asarray(nib.load(path).dataobj, np.uint8).T)
    return pydicom.dcmread(path).pixel_array.mean(axis=-1).astype(np.uint8)
