"""Of this script's work, `heavy` is 60 %, `léger` 20 %, and a library, without the GIL, 20 %."""

import ctypes
import sys
import threading
import time


def heavy(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(50_000))  # the hot line


def léger(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(50_000))
    yield


class Solver:
    def __init__(self):
        sorted([0.36], key=heavy)
        next(léger(0.12))


def in_library():
    ctypes.CDLL(sys.argv[1]).work(ctypes.c_double(0.12))


Solver()
thread = threading.Thread(target=in_library)
thread.start()
thread.join()
