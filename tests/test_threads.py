import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cineloop import threads
from cineloop.sources.formats import video


@given(st.lists(st.integers(), max_size=12), st.integers(1, 5))
def test_results_come_in_order(items, cores):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "core_count", lambda: cores)
        assert threads.map_in_threads(str, items) == list(map(str, items))


@pytest.mark.parametrize("name", ["clip.avi", "clip.mov"])
@pytest.mark.parametrize(("frames", "cores"), [(130, 2), (131, 3), (193, 3), (140, 8)])
def test_motion_jpeg_decodes_in_threads_as_ffmpeg_does_in_one(name, frames, cores, tmp_path, monkeypatch):
    with av.open(path := tmp_path / name, "w") as container:
        stream = container.add_stream("mjpeg", 50)
        stream.height, stream.width, stream.pix_fmt = 16, 32, "yuvj420p"
        for picture in np.random.default_rng(0).integers(0, 256, (frames, 16, 32), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
        container.mux(stream.encode())
    with av.open(path) as container:
        expected = [frame.to_ndarray()[:16] for frame in container.decode(video=0)]
    monkeypatch.setattr(threads, "core_count", lambda: cores)
    np.testing.assert_array_equal(list(video.read(path).greys()), expected)
    assert len(expected) == frames
