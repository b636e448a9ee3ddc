"""Health checks through gRPC's own xDS client. GRPC_XDS_BOOTSTRAP names its bootstrap file.

Each line on standard input is a command, which then runs beside the others:

    hold NAME     one wait-for-ready call
    steady NAME   calls that do not wait, one after another, for ten minutes at most
    paced NAME    a call every 10 ms with a deadline of a second, for an hour at most

Each call prints `NAME answered at MICROSECONDS` or `NAME failed: CAUSE`. A paced one prints only if
it fails, and says when it was sent: `NAME lost the call of MICROSECONDS`.
"""

import sys
import threading
import time

import grpc

LONGEST_RUN_SECONDS = 600
CALL_SECONDS = 60
PAUSE_SECONDS = 0.01
MOST_PACED_CALLS = 360_000
PACED_CALL_SECONDS = 1
CHECK = "/grpc.health.v1.Health/Check"


def say(line: str) -> None:
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


def call(channel: grpc.Channel, name: str, wait: bool) -> None:
    check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(CHECK)
    try:
        check(b"", wait_for_ready=wait, timeout=CALL_SECONDS)
        say(f"{name} answered at {time.time_ns() // 1000}")
    except grpc.RpcError as error:
        say(f"{name} failed: {error.code().name} {error.details()}")


def start_call(channel: grpc.Channel, name: str) -> None:
    check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(CHECK)
    sent = time.time_ns() // 1000
    ongoing = check.future(b"", timeout=PACED_CALL_SECONDS)
    ongoing.add_done_callback(lambda ended: say(f"{name} lost the call of {sent}") if ended.exception() else None)


def run(verb: str, name: str) -> None:
    with grpc.insecure_channel(f"xds:///{name}") as channel:
        say(f"{name} dialled")
        end = time.monotonic() + LONGEST_RUN_SECONDS
        call(channel, name, wait=True)
        while verb == "steady" and time.monotonic() < end:
            time.sleep(PAUSE_SECONDS)
            call(channel, name, wait=False)
        began = time.monotonic()
        for number in range(MOST_PACED_CALLS if verb == "paced" else 0):
            time.sleep(max(0, began + number * PAUSE_SECONDS - time.monotonic()))
            start_call(channel, name)


if __name__ == "__main__":
    for command in sys.stdin:
        threading.Thread(target=run, args=command.split(), daemon=True).start()
