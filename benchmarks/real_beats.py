"""Real four-chamber heartbeats from the public files, ready for contrast to be drawn in.

The chambers' outlines are model-labelled and rough. They only place the drawing: the grader never sees them.
"""

from pathlib import Path

import av
import cv2
import nibabel as nib
import numpy as np
import pydicom

from cineloop.phantoms.replay import Heartbeat
from cineloop.phantoms.study_script import Script
from cineloop.phantoms.ultrasound import Sector
from cineloop.tasks.chambers.bubble_study import Segmenter

KEPT_ASIDE = "dicom/DIRW0007"  # for final scores only
NO_CAVITY = "clips/pericardial-effusion_a4c.mp4"  # its LV closes in systole, so it gets contrast but no bubbles

LONG_CINE, LONG_CINE_BEAT = "more_clips/rv-dilation_a4c-mcconnell.mp4", 15  # frames
CAMUS_SIZE, CAMUS_STEPS = (448, 336), 12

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


class Cine(Heartbeat):
    """Many beats, each shown once as it was recorded. `relaxed` holds every frame's chambers."""

    def _source(self, script: Script, frame: int) -> tuple[np.ndarray, np.ndarray]:
        return self.frames[frame], self.relaxed[frame]


def long_cine(data: Path, segmenter: Segmenter) -> Cine:
    frames = _screens(data / LONG_CINE)
    box = np.s_[:, 10:520, 60:690]  # what the network would be shown
    masks = np.zeros_like(frames)
    masks[box] = [
        cv2.resize(mask, masks[box].shape[:0:-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for mask in segmenter.segment(frames[box])
    ]
    rows = np.array([_chambers(mask == 1 + list(segmenter.classes).index("LV"), 0.4) for mask in masks])
    return Cine(frames, (0, 0, 0), Sector(*frames.shape[1:], (374, 14), 500, 41), rows, rows)


def camus_beat(data: Path, patient: int) -> Heartbeat:
    """A patient's end-diastole and end-systole, each moved onto the LV between them and faded into the other."""
    stills, rows = [], []
    for phase in ("ED", "ES"):
        name = f"patient{patient:04}_4CH_{phase}.png"
        image, mask = (cv2.imread(str(data / "camus_224" / kind / name), 0) for kind in ("images", "masks"))
        if patient % 2:  # most scanners show blood darker than CAMUS does
            image = (image.astype(int) ** 2 // 255).astype(np.uint8)
        stills.append(cv2.resize(image, CAMUS_SIZE, interpolation=cv2.INTER_CUBIC))
        rows.append(_chambers(cv2.resize(mask, CAMUS_SIZE, interpolation=cv2.INTER_NEAREST_EXACT) == 1, 0.12))
    ends = [np.float32([tip, (x - half, y), (x + half, y)]) for (x, y, *tip, half), *_ in rows]
    frames = []
    for share in np.linspace(0, 1, CAMUS_STEPS + 1).tolist():
        between = ends[0] + share * (ends[1] - ends[0])
        relaxed, contracted = (
            cv2.warpAffine(still, cv2.getAffineTransform(end, between), CAMUS_SIZE)
            for still, end in zip(stills, ends, strict=True)
        )
        frames.append(cv2.addWeighted(relaxed, 1 - share, contracted, share, 0))
    width, height = CAMUS_SIZE
    sector = Sector(height, width, (width / 2, 0), height - 1, 41)
    return Heartbeat(np.stack(frames) * sector.mask, (0, CAMUS_STEPS, 0), sector, *rows)


def _chambers(lv: np.ndarray, gap: float) -> np.ndarray:
    """A bullet fitted to the LV's mask, and the other chambers beside it, `gap` lengths of the LV away."""
    places = np.argwhere(lv)[:, ::-1]
    variances, axes = np.linalg.eigh(np.cov(places.T))
    centre, down, half = places.mean(axis=0), axes[:, 1] * np.sign(axes[1, 1]), 1.8 * np.sqrt(variances[0])
    base, tip = centre + np.outer(np.percentile((places - centre) @ down, [97, 0.5]), down)
    along, aside = base - tip, np.array([-down[1], down[0]]) * (1.7 * half + gap * np.hypot(*(base - tip)))
    return np.array(
        [
            [*base, *tip, half],
            [*(base + 0.15 * along), *(base + 0.5 * along), 0.7 * half],
            [*(base + aside), *(base + aside + 0.5 * along), 0.8 * half],
            [*(base + aside), *(tip + aside + 0.3 * along), 0.7 * half],
        ]
    )


def _screens(path: Path) -> np.ndarray:
    """Whole grey screens, with their text, so that the study is cropped as a user's file would be."""
    if path.suffix == ".mp4":
        with av.open(path) as video:
            return np.stack([frame.to_ndarray(format="gray") for frame in video.decode(video=0)])
    if path.suffix == ".gz":
        return np.ascontiguousarray(np.asarray(nib.load(path).dataobj, np.uint8).T)
    return pydicom.dcmread(path).pixel_array.mean(axis=-1).astype(np.uint8)
