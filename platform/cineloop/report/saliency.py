"""A still beside its saliency."""

import cv2
import numpy as np

from cineloop.report.page import picture_uri

OPACITY = 0.55  # where the saliency is greatest


def saliency_uris(stills: np.ndarray, saliency: np.ndarray) -> list[str]:
    """From uint8 stills and maps in 0-1, both (count, height, width), for an `<img>` each."""
    uris = []
    for still, heat in zip(stills, saliency, strict=True):
        grey, share = np.dstack([still] * 3), OPACITY * heat[..., None]
        colour = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
        uris.append(picture_uri(np.hstack([grey, (1 - share) * grey + share * colour]).astype(np.uint8)))
    return uris
