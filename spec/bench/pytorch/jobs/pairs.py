"""Times the allocator that tensors use from C++, with pairs.cpp."""

import ctypes
import subprocess
from pathlib import Path

import torch

MOST_THREADS, ROUND_MILLISECONDS = 8, 100


class Job:
    def build(self, library):
        root = Path(torch.__file__).parent
        command = "c++", "-std=c++20", "-O2", "-shared", "-fPIC", "-pthread", f"-I{root}/include"
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run([*command, source, "-o", library, f"-L{root}/lib", "-lc10"], check=True)

    def open(self, library):
        self.time_pairs = ctypes.CDLL(library).time_pairs
        self.time_pairs.restype = ctypes.c_double
        self.storage = None

    def time_round(self, threads):
        if self.storage is None:
            self.storage = torch.empty(1, device="cuda").untyped_storage()
            ids = [torch.cuda.Stream().stream_id for _ in range(MOST_THREADS)]
            self.streams = (ctypes.c_int64 * len(ids))(*ids)
        storage = ctypes.c_void_p(self.storage._cdata)
        return self.time_pairs(storage, self.streams, threads, ROUND_MILLISECONDS)
