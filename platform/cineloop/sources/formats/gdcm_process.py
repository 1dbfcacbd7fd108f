"""GDCM in a process of its own. It alone decodes lossless JPEG and JPEG-LS, and it aborts on some damaged streams.

The child starts with the first such frame, serves all later ones, and ends when its input closes.
"""

import atexit
import contextlib
import json
import subprocess
import sys
import threading

import numpy as np

_lock = threading.Lock()
_child: subprocess.Popen[bytes] | None = None


def decode(stream: bytes, syntax: str, options: dict) -> np.ndarray:
    """One compressed frame as pydicom would give it. `options` are its Image Pixel options."""
    global _child
    request = {"syntax": syntax, "size": len(stream), "options": options}
    with _lock:
        if _child is None or _child.poll() is not None:
            pipe = subprocess.PIPE
            _child = subprocess.Popen(
                [sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
            )
        assert _child.stdin
        assert _child.stdout
        try:
            _child.stdin.write(json.dumps(request).encode() + b"\n" + stream)
            _child.stdin.flush()
            reply = json.loads(_child.stdout.readline())
            return np.frombuffer(_child.stdout.read(reply["size"]), reply["dtype"]).reshape(reply["shape"])
        except BaseException:
            _stop()
            raise


@atexit.register
def _stop() -> None:
    global _child
    if _child is not None:
        with contextlib.suppress(BrokenPipeError), _child:
            _child.kill()
        _child = None


def _serve() -> None:
    from pydicom.encaps import encapsulate
    from pydicom.pixels import get_decoder

    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        stream = encapsulate([sys.stdin.buffer.read(request["size"])])
        frame, _ = get_decoder(request["syntax"]).as_array(
            stream, raw=True, decoding_plugin="gdcm", **request["options"]
        )
        reply = {"size": frame.nbytes, "dtype": frame.dtype.str, "shape": frame.shape}
        sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n" + frame.tobytes())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
