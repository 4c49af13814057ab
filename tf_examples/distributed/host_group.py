"""Sums and gathers NumPy arrays among the ranks of one host, through shared memory.

TensorFlow's own collectives need its gRPC server, which always listens on every interface and asks for no password.
Ranks that share a host need no network. They meet at a Unix socket of rank 0, which admits only the same user and hands
each of them one block of memory. From then on the arrays go through that block, and the sockets only keep the ranks in
step. A socket closes when its process dies, so a lost rank is noticed at once.
"""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_examples.distributed.world import OPEN_PORTS_VARIABLE
from tf_examples.errors import RunError, UsageError

# Each rank has a slot of this size in the shared block. Larger arrays pass through it in several rounds.
SLOT_BYTES = 4 << 20

_NUMBER = struct.Struct("q")
# What the kernel tells about the other end of a Unix socket: its process, user and group.
_PEER = struct.Struct("iII")
_RETRY_SECONDS = 0.02


class CollectiveError(RunError):
    """A collective cannot finish, because a rank is gone or is in a different collective.

    Inside a graph TensorFlow turns this into an error of its own, which the engine knows by the word "collective".
    """


class _Piece(NamedTuple):
    """A run of values that is summed in one round, and the place for its sum."""

    source: np.ndarray
    target: np.ndarray
    # Where the run lies in a slot.
    place: slice


class HostGroup:
    """The ranks of one job on one host. Every rank must call the same methods in the same order.

    Args:
        job: A text that all ranks of this job know, and that no other job on the host uses.
        rank: This process's number.
        size: The number of ranks, at least two.
        timeout: The seconds to wait for the other ranks to arrive.

    Example:
        group = HostGroup("job 7", rank, size=2, timeout=60)
        (total,) = group.sum([np.ones(3, np.float32)])  # [2, 2, 2] on both ranks
    """

    def __init__(self, job: str, rank: int, size: int, timeout: float) -> None:
        if sys.platform != "linux":
            raise UsageError(
                "ranks can share memory only on Linux. Use --strategy=mirrored in one process, or on a network that "
                f"you trust set {OPEN_PORTS_VARIABLE}=1"
            )
        self.rank = rank
        self.size = size
        address = _address_of(job)
        block_bytes = (size + 1) * SLOT_BYTES
        # Rank 0 has a link to each other rank, in rank order. The others have one link, to rank 0.
        if rank == 0:
            self._links = _admit_ranks(address, size, timeout)
            descriptor = os.memfd_create("tf-examples")
            os.ftruncate(descriptor, block_bytes)
            for link in self._links:
                socket.send_fds(link, [b"+"], [descriptor])
        else:
            link, descriptor = _join_rank_zero(address, rank, size, timeout)
            self._links = [link]
        block = np.frombuffer(mmap.mmap(descriptor, block_bytes), np.uint8).reshape(size + 1, SLOT_BYTES)
        os.close(descriptor)
        self._slots = block[:size]
        self._total = block[size]

    def sum(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns each array summed over the ranks. Ranks are added in order, so all get the same bits every time."""
        sums = [np.empty(array.shape, array.dtype) for array in arrays]
        total_bytes = sum(array.nbytes for array in arrays)
        for dtype in dict.fromkeys(array.dtype for array in arrays):
            pairs = [(array, target) for array, target in zip(arrays, sums, strict=True) if array.dtype == dtype]
            for pieces in _rounds(pairs, SLOT_BYTES // dtype.itemsize):
                self._sum_round(pieces, dtype, total_bytes)
        return sums

    def gather(self, array: np.ndarray) -> np.ndarray:
        """Returns every rank's array, joined along the first axis, whose length may differ between ranks."""
        lengths = self._meet(len(array))
        joined = np.empty((sum(lengths), *array.shape[1:]), array.dtype)
        targets = [_bytes_of(part) for part in np.split(joined, np.cumsum(lengths)[:-1])]
        own = _bytes_of(array)
        for start in range(0, max(len(target) for target in targets), SLOT_BYTES):
            outgoing = own[start : start + SLOT_BYTES]
            self._slots[self.rank, : len(outgoing)] = outgoing
            self._wait_for_all(joined.nbytes)
            for slot, target in zip(self._slots, targets, strict=True):
                incoming = target[start : start + SLOT_BYTES]
                incoming[:] = slot[: len(incoming)]
            self._wait_for_all(joined.nbytes)
        return joined

    def _sum_round(self, pieces: list[_Piece], dtype: np.dtype, total_bytes: int) -> None:
        """Each rank fills its slot, adds up its own share of all slots, and then reads the whole total."""
        slots = self._slots.view(dtype)
        total = self._total.view(dtype)
        for piece in pieces:
            slots[self.rank, piece.place] = piece.source
        self._wait_for_all(total_bytes)

        count = pieces[-1].place.stop
        share = slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)
        # Gradients may overflow. The training step finds that in the sum, and skips.
        with np.errstate(all="ignore"):
            np.add(slots[0, share], slots[1, share], out=total[share])
            for slot in slots[2:]:
                total[share] += slot[share]
        self._wait_for_all(total_bytes)

        for piece in pieces:
            piece.target[:] = total[piece.place]

    def _wait_for_all(self, total_bytes: int) -> None:
        """A barrier, which also checks that all ranks are in a collective of the same size."""
        sizes = self._meet(total_bytes)
        if len(set(sizes)) > 1:
            raise CollectiveError(f"the ranks are out of step: their collectives have {sizes} bytes")

    def _meet(self, number: int) -> list[int]:
        """Waits for all ranks, and returns the number that each one brought."""
        message = _NUMBER.pack(number)
        try:
            if self.rank == 0:
                message += b"".join(_receive(link, _NUMBER.size) for link in self._links)
                for link in self._links:
                    link.sendall(message)
            else:
                self._links[0].sendall(message)
                message = _receive(self._links[0], _NUMBER.size * self.size)
        except OSError as error:
            # Closing the links passes the news on to the ranks that still wait.
            for link in self._links:
                link.close()
            raise CollectiveError("a collective lost another rank") from error
        return [value for (value,) in _NUMBER.iter_unpack(message)]


def _rounds(pairs: list[tuple[np.ndarray, np.ndarray]], capacity: int) -> Iterator[list[_Piece]]:
    """Cuts (source, target) arrays into rounds of at most `capacity` values. Small arrays share a round."""
    pieces: list[_Piece] = []
    used = 0
    for whole_source, whole_target in pairs:
        source = whole_source.reshape(-1)
        target = whole_target.reshape(-1)
        while len(source):
            count = min(len(source), capacity - used)
            pieces.append(_Piece(source[:count], target[:count], slice(used, used + count)))
            source = source[count:]
            target = target[count:]
            used += count
            if used == capacity:
                yield pieces
                pieces = []
                used = 0
    if pieces:
        yield pieces


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _receive(link: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        more = link.recv(count - len(data))
        if not more:
            raise ConnectionResetError("the other end has closed")
        data += more
    return data


def _address_of(job: str) -> str:
    """A name in Linux's abstract namespace, which needs no folder and goes away with its process."""
    digest = hashlib.sha256(job.encode()).hexdigest()
    return f"\0tf-examples-{os.getuid()}-{digest[:32]}"


def _is_same_user(link: socket.socket) -> bool:
    _, user, _ = _PEER.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size))
    return user == os.geteuid()


def _admit_ranks(address: str, size: int, timeout: float) -> list[socket.socket]:
    """On rank 0: waits for the other ranks, and stops listening once they are all there."""
    deadline = time.monotonic() + timeout
    links: dict[int, socket.socket] = {}
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError as error:
            raise RunError(
                "another job on this host is starting under the same TF_CONFIG; give it other ports"
            ) from error
        listener.listen(size)
        while len(links) < size - 1:
            missing = [rank for rank in range(1, size) if rank not in links]
            if time.monotonic() > deadline:
                raise _absent(missing, size, timeout)
            listener.settimeout(max(deadline - time.monotonic(), _RETRY_SECONDS))
            with contextlib.suppress(TimeoutError, ConnectionError):
                link, _ = listener.accept()
                if not _is_same_user(link):
                    link.close()
                    continue
                (rank,) = _NUMBER.unpack(_receive(link, _NUMBER.size))
                if rank not in missing:
                    raise RunError(f"a second process says that it is rank {rank} of this job")
                links[rank] = link
    return [links[rank] for rank in range(1, size)]


def _join_rank_zero(address: str, rank: int, size: int, timeout: float) -> tuple[socket.socket, int]:
    """On the other ranks: returns the link to rank 0, and the file descriptor of the shared block."""
    deadline = time.monotonic() + timeout
    link = socket.socket(socket.AF_UNIX)
    while link.connect_ex(address) != 0:
        if time.monotonic() > deadline:
            raise _absent([0], size, timeout)
        time.sleep(_RETRY_SECONDS)
    if not _is_same_user(link):
        raise RunError("the socket at which this job's ranks meet belongs to another user")
    descriptors: list[int] = []
    with contextlib.suppress(ConnectionError):
        link.sendall(_NUMBER.pack(rank))
        _, descriptors, _, _ = socket.recv_fds(link, 1, 1)
    if not descriptors:
        raise RunError("rank 0 ended while it was waiting for the other ranks")
    return link, descriptors[0]


def _absent(ranks: list[int], size: int, timeout: float) -> RunError:
    names = ", ".join(str(rank) for rank in ranks)
    return RunError(
        f"waiting for all {size} ranks: rank {names} did not arrive within {timeout:g} s (--connect_timeout)"
    )
