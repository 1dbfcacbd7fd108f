"""A mailbox from training workers to their driver. It holds bytes, so that its process need not import PyTorch."""

import ray


@ray.remote(num_cpus=0)
class Relay:
    def __init__(self) -> None:
        self._letters: list[bytes] = []
        self._open = True

    def post(self, *letters: bytes) -> bool:
        """Returns whether the driver still wants more."""
        self._letters += letters
        return self._open

    def collect(self) -> list[bytes]:
        letters, self._letters = self._letters, []
        return letters

    def close(self) -> None:
        self._open = False
