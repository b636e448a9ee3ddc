"""A link between two new tap devices that loses and delays frames, for kernels without netem.

    noisy_link.py NEAR FAR LOSS_PERCENT MAX_DELAY_MS

Each frame is lost or delayed on its own, in each direction. It ends after a day at most.
"""

import fcntl
import heapq
import os
import random
import select
import struct
import sys
import time

TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x1002
LONGEST_RUN_SECONDS = 24 * 3600
MOST_FRAMES_HELD = 10_000


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return tap


def forward(near: int, far: int, loss: float, max_delay: float) -> None:
    held: list[tuple[float, int, bytes]] = []
    end = time.monotonic() + LONGEST_RUN_SECONDS
    while (now := time.monotonic()) < end:
        while held and held[0][0] <= now:
            _, tap, frame = heapq.heappop(held)
            os.write(tap, frame)
        readable, _, _ = select.select([near, far], [], [], held[0][0] - now if held else 1)
        for tap in readable:
            frame = os.read(tap, 65536)
            if random.random() >= loss and len(held) < MOST_FRAMES_HELD:
                due = time.monotonic() + random.uniform(0, max_delay)
                heapq.heappush(held, (due, far if tap == near else near, frame))


if __name__ == "__main__":
    taps = open_tap(sys.argv[1]), open_tap(sys.argv[2])
    print("open", flush=True)
    # A tap that is down refuses frames, so both must be up first.
    sys.stdin.readline()
    forward(*taps, loss=int(sys.argv[3]) / 100, max_delay=int(sys.argv[4]) / 1000)
