"""Drawn scanner screens with planted truth. Sizes are for 640 x 480; `resized` and `jpeg` make other makers' looks."""

import cv2
import numpy as np

HEIGHT, WIDTH = 480, 640
WHITE, GREEN = (235, 235, 235), (40, 220, 120)


def speckle(seed, across=1.6, down=0.9):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(HEIGHT, WIDTH, 2)), (0, 0), across, sigmaY=down)
    amplitude = np.hypot(noise[..., 0], noise[..., 1])
    return np.sqrt(amplitude / amplitude.mean())


def fan_mask(apex=(320, 50), depth=380, half_angle=42, near=0):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    distance = np.hypot(x - apex[0], y - apex[1])
    return (
        (distance <= depth)
        & (distance >= near)
        & (np.abs(np.arctan2(x - apex[0], y - apex[1])) <= np.radians(half_angle))
    )


def heart(seed=0, apex=(320, 50), depth=380, half_angle=42, near=0):
    """A grey sector with two black cavities and a dim far field, and its mask."""
    mask = fan_mask(apex, depth, half_angle, near)
    echo = 125 - 85 * np.clip((np.mgrid[:HEIGHT, :WIDTH][0] - apex[1]) / depth, 0, 1)
    for across, down, radii in ((0.06, 0.45, (0.11, 0.2)), (-0.17, 0.75, (0.1, 0.1))):
        centre = (int(apex[0] + across * depth), int(apex[1] + down * depth))
        cv2.ellipse(echo, centre, [int(radius * depth) for radius in radii], 0, 0, 360, 0, -1)
    return as_bytes(cv2.GaussianBlur(echo, (0, 0), 2) * speckle(seed) * mask), mask


def linear(seed=0):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[60:410, 110:530] = True
    return as_bytes(np.linspace(150, 30, HEIGHT)[:, None] * speckle(seed, 2.2) * mask), mask


def as_bytes(values):
    return np.clip(values, 0, 255).astype(np.uint8)


def rgb(grey, tint=(1, 1, 1)):
    return as_bytes(grey[..., None] * np.array(tint))


def write(screen, text, at, colour=WHITE, size=0.5):
    cv2.putText(screen, text, at, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)
    return screen


def ecg(screen, row=450, colour=GREEN, shift=0):
    x = np.arange(30, 610)
    beat = (x + shift) % 140
    y = row - 28 * np.exp(-(((beat - 40) / 3) ** 2)) - 7 * np.exp(-(((beat - 85) / 10) ** 2))
    cv2.polylines(screen, [np.stack([x, y], axis=1).astype(np.int32)], False, colour, 2)
    return screen


def dressed(picture, banner=(60, 80, 120), ecg_row=455, ecg_colour=GREEN):
    """The picture with a banner, settings, a grey bar and an ECG trace around it."""
    screen = rgb(picture) if picture.ndim == 2 else picture.copy()
    screen[:38] = banner
    write(screen, "DOE, JANE  ID 0012345   GENERAL HOSPITAL   01/02/2020", (10, 24))
    for line, text in enumerate(["S5-1", "50Hz", "16cm", "Gain 55"]):
        write(screen, text, (8, 62 + 18 * line))
    screen[60:170, 615:629] = np.linspace(255, 0, 110)[:, None, None]
    return ecg(screen, ecg_row, ecg_colour)


def colour_flow(seed=0, radius=30, bar=True, both_ways=True, tint=(1, 1, 1)):
    screen = dressed(rgb(heart(seed)[0], tint))
    cv2.polylines(screen, [np.array([[290, 150], [380, 150], [420, 330], [270, 330]])], True, WHITE, 1)
    if radius:
        cv2.circle(screen, (345, 200), radius, (210, 40, 20), -1)
        if both_ways:
            cv2.circle(screen, (330, 270), radius, (20, 70, 220), -1)
    if bar:
        screen[60:110, 590:604] = np.linspace((255, 230, 0), (110, 0, 0), 50)[:, None]
        screen[114:164, 590:604] = np.linspace((0, 0, 110), (0, 230, 255), 50)[:, None]
    return screen


def _inset(seed):
    return heart(seed, apex=(320, 45), depth=140)[0]


def spectral(seed=0, baseline=WHITE, inset=True, row=280, tint=(1, 1, 1)):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    envelope = 135 * np.sin(np.pi * np.clip((x % 130 - 20) / 55, 0, 1)) - 45 * np.sin(
        np.pi * np.clip((x % 130 - 85) / 40, 0, 1)
    )
    under = (y - row) * np.sign(envelope.round())
    flow = (under > 3) & (under < np.abs(envelope)) & (x > 30) & (x < 590)
    screen = dressed(rgb(as_bytes(flow * 130 * speckle(seed, 0.7, 2.5)), tint) + rgb(_inset(seed)) * np.uint8(inset))
    if baseline:
        cv2.line(screen, (30, row), (590, row), baseline, 1)
    return screen


def m_mode(seed=0, inset=True, top=200):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    rng = np.random.default_rng(seed)
    layers = np.convolve(rng.exponential(size=2 * HEIGHT), np.ones(3) / 3, "same")
    depth = y + 14 * np.sin(x / 22) * np.sin((y - top) / 60) * (y - top) / 230
    picture = 70 * np.interp(depth, np.arange(len(layers)), layers) * (np.abs(depth - 320) > 25) * speckle(seed, 6) + 8
    strip = (y >= top) & (y < 425) & (x > 90 - 60 * inset) & (x < 595)
    return dressed(np.maximum(as_bytes(picture * strip), _inset(seed) * np.uint8(inset)))


def jpeg(screen, quality=70):
    return cv2.imdecode(cv2.imencode(".jpg", screen[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)[
        ..., ::-1
    ].copy()


def resized(screen, scale):
    return cv2.resize(screen, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
