"""Runs a step that repeats itself from a record of its tensor operations, without the Python around them.

It is to a CPU what a CUDA graph is to a GPU. The kernels are the same, so the results are too, bit for bit.
"""

from revive.tape.garbage import garbage_held
from revive.tape.loops import scan
from revive.tape.program import Tape, record
from revive.tape.recording import OffTapeWatch, keep_off_tape
