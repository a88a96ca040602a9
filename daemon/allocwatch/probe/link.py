"""The probe's end of the socket."""

import os
import struct
from _socket import (
    AF_UNIX,
    MSG_DONTWAIT,
    MSG_NOSIGNAL,
    SHUT_RD,
    SO_RCVTIMEO,
    SO_SNDTIMEO,
    SOCK_STREAM,
    SOL_SOCKET,
    socket,
)
from contextlib import suppress

from . import allocate_lock, places, wire

_TICK = struct.pack("ll", 1, 500_000)  # no call blocks for longer; over the default interval, so it seldom runs out
_SAMPLE_REQUEST = wire.frame(wire.SAMPLE)


class Link:
    def __init__(self, directory: str) -> None:
        if directory == places.default_directory():
            places.require_own(directory)
        self._socket = socket(AF_UNIX, SOCK_STREAM)
        self._sending = allocate_lock()
        self._received = b""
        self._interrupted = False
        try:
            self._socket.settimeout(None)  # whatever default the workload has set
            self._socket.setsockopt(SOL_SOCKET, SO_RCVTIMEO, _TICK)
            self._socket.setsockopt(SOL_SOCKET, SO_SNDTIMEO, _TICK)
            self._socket.connect(os.path.join(directory, places.SOCKET))
        except OSError:
            self._socket.close()
            raise

    def receive(self) -> tuple[int, bytes] | None:
        """The next request, or None if none came for a while."""
        while True:
            if len(self._received) >= wire.HEADER_SIZE:
                kind, size = wire.parse_header(self._received[: wire.HEADER_SIZE])
                end = wire.HEADER_SIZE + size
                if len(self._received) >= end:
                    body, self._received = self._received[wire.HEADER_SIZE : end], self._received[end:]
                    return kind, body
            try:
                data = self._socket.recv(256)
            except BlockingIOError:
                return None
            if not data:
                raise ConnectionResetError("the sidecar has gone")
            if data == _SAMPLE_REQUEST and not self._received:
                return wire.SAMPLE, b""
            self._received += data

    def send(self, data: bytes) -> None:
        """From the probe's thread. It outwaits a stopped sidecar: hanging up would look like this process's death."""
        with self._sending:
            while data:
                try:
                    data = data[self._socket.send(data, MSG_NOSIGNAL) :]  # the workload may not ignore SIGPIPE
                except BlockingIOError:
                    if self._interrupted:
                        raise

    def offer(self, data: bytes) -> bool:
        """From a workload's thread, which must not wait for the sidecar. For what fits the socket's buffer."""
        if not self._sending.acquire(timeout=0.05):
            return False
        try:
            return self._socket.send(data, MSG_NOSIGNAL | MSG_DONTWAIT) == len(data)
        except OSError:
            return False
        finally:
            self._sending.release()

    def interrupt(self) -> None:
        """Wake the probe's thread, and leave the way open for a goodbye."""
        self._interrupted = True
        with suppress(OSError):
            self._socket.shutdown(SHUT_RD)

    def keep_until_exit(self) -> None:
        """Let the kernel close it, so that the sidecar sees the end only when the process has really ended."""
        self._socket.detach()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.close()
