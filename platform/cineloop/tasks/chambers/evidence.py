"""The pictures of one bubble study: its curves, its busiest frame and an overlay video."""

import io
from typing import Any

import av
import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cineloop.analysis.shunt import FEWEST_BUBBLES
from cineloop.labels import Structure
from cineloop.report.outlines import COLOURS, outlined
from cineloop.report.page import data_uri, figure_uri, picture_uri
from cineloop.tasks.chambers.bubble_study import BubbleStudy

BUBBLE_COLOUR = (255, 230, 0)
PICTURE_HEIGHT, VIDEO_HEIGHT = 640, 320
MOST_VIDEO_FRAMES = 400


def draw_evidence(study: BubbleStudy, fps: float | None) -> dict[str, Any]:
    """What `bubble_study.html` shows. With no `fps`, the video plays at one beat a second."""
    window, beat, count = study.finding.window, study.track.beat, len(study.frames)
    frame = study.finding.busiest_frame or (window.stop - 1 if window else count // 2)
    picture = picture_uri(overlay(study, frame, PICTURE_HEIGHT))
    played = range(count)[max(0, window.start - beat) : max(window.stop, frame) + beat] if window else range(count)
    step = -(-len(played) // MOST_VIDEO_FRAMES)
    video = overlay_video(study, played[::step], round((fps or beat) / step))
    return {
        "_frame": int(frame),
        "_picture": picture,
        "_curves": figure_uri(draw_curves(study)),
        "_video": data_uri(video, "video/mp4"),
        "_doubtful": study.finding.doubtful,
        "_fps": fps,
        "_window": window and f"frames {window.start} to {window.stop - 1}",
    }


def draw_curves(study: BubbleStudy) -> Figure:
    measurement, finding = study.measurement, study.finding
    figure = Figure(figsize=(10, 7))
    figure.subplots_adjust(left=0.08, right=0.83, top=0.96, bottom=0.07, hspace=0.12)
    panels = figure.subplots(3 + (finding.counts is not None), sharex=True)
    area, grey, filling = panels[:3]
    for chamber in measurement.area:
        area.plot(100 * measurement.area[chamber], color=COLOURS[chamber], label=chamber)
        grey.plot(measurement.intensity[chamber], color=COLOURS[chamber], label=chamber)
    filling.plot(measurement.right_filling, color=COLOURS[Structure.RA], label="Right heart")
    filling.plot(measurement.lv_filling, color=COLOURS[Structure.LV], label="LV")
    filling.axhline(study.grader.ra_threshold, color="black", linestyle=":", label="Right heart full")
    area.set_ylabel("Area (% of frame)")
    grey.set_ylabel("Mean grey level")
    filling.set(ylabel="Contrast", ylim=(-0.2, 1))
    if finding.counts is not None:
        counts = panels[3]
        counts.plot(finding.counts, color="black", drawstyle="steps-mid", label="Counted")
        counts.hlines(np.subtract(FEWEST_BUBBLES[1:], 0.5), 0, len(finding.counts), "grey", ":", label="Grade limits")
        counts.set(ylabel="Bubbles in the LV", ylim=(-0.5, max(12, 1.1 * finding.counts.max())))
        counts.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    elif study.grader.method == "intensity":
        grey.hlines(study.grader.lv_thresholds, 0, len(study.frames), "grey", ":", label="Grade limits")

    for panel in panels:
        on_top = panel is area
        across = {"transform": panel.get_xaxis_transform(), "zorder": 0}
        panel.vlines(measurement.end_diastoles, 0, 1, "#b8c0cc", linewidth=0.8, label=on_top * "End-diastole", **across)
        if finding.window:
            span = finding.window.start, finding.window.stop
            panel.fill_between(span, 0, 1, color="#fff1b8", label=on_top * "Three cycles", **across)
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1.05), frameon=False, fontsize=9, labelspacing=0.25)
    panels[-1].set(xlabel="Frame", xlim=(0, len(study.frames)))
    return figure


def overlay(study: BubbleStudy, frame: int, height: int) -> np.ndarray:
    """(height, width, 3) uint8, with the chambers outlined and the bubbles circled."""
    pixels, track, finding = study.frames[frame], study.track, study.finding
    zoom = height / len(pixels)
    picture = outlined(pixels, track.masks[track.nearest[frame]], track.classes, height)
    caption = f"frame {frame}"
    if finding.circled is not None:
        spots = finding.circled[slice(*np.searchsorted(finding.circled["frame"], [frame, frame + 1]))]
        for x, y in (np.column_stack([spots["x"], spots["y"]]) + 0.5) * zoom:
            cv2.circle(picture, (int(x), int(y)), height // 64, BUBBLE_COLOUR, 1, cv2.LINE_AA)
        caption += f", {len(spots)} {'doubtful' if finding.doubtful else 'circled'}"
    in_window = finding.window and finding.window.start <= frame < finding.window.stop
    colour = BUBBLE_COLOUR if in_window else (200, 200, 200)
    return cv2.putText(
        picture, caption, (6, height // 20), cv2.FONT_HERSHEY_SIMPLEX, height / 800, colour, 1, cv2.LINE_AA
    )


def overlay_video(study: BubbleStudy, frames: range, fps: int) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate=min(max(fps, 1), 120), options={"preset": "ultrafast", "crf": "28"})
        for frame in frames:
            picture = overlay(study, frame, VIDEO_HEIGHT)
            if frame == frames[0]:
                stream.height, stream.width = picture.shape[:2]
            planes = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420), np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        video.mux(stream.encode())
    return buffer.getvalue()
