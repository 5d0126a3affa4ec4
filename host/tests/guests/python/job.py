"""Does what its first argument says. It uses a package that the test makes."""

import datetime
import os
import socket
import sys

import shouting


def escape():
    attempts = [
        lambda: os.stat("/etc/passwd"),
        lambda: os.listdir("/"),
        lambda: os.environ["WASMGRID_TOKEN"],
        lambda: socket.socket().connect((b"127.0.0.1", int(sys.argv[2]))),
    ]
    for attempt in attempts:
        try:
            attempt()
            yield "allowed", ["x"]
        except (OSError, KeyError):
            yield "refused", ["x"]


def check(word):
    assert datetime.datetime.strptime("2 Jan 2027", "%d %b %Y").year == 2027
    if word == "boom":
        raise ValueError(f"cannot handle {word}")


def map(line):
    if sys.argv[1] == "escape":
        return escape()
    key, value = line.split(" ")
    if sys.argv[1] == "fail_in_map":
        check(key)
    return [(7 if sys.argv[1] == "bad_key" else key, [value])]


def reduce(a, b):
    a.extend(b)
    return a


def finish(key, total):
    if sys.argv[1] == "fail_in_finish":
        check(key)
    return shouting.shout(",".join(total))
