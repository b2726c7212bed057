"""Times a pair through an overridden deallocate in cuda.core.

Only Buffer.from_handle reaches the override there, so the allocation is a bare driver call.
"""

import statistics
import time

from cuda.bindings import driver
from cuda.core import Buffer, Device, DeviceMemoryResource

ROUNDS, PAIRS, BYTES = 5, 20_000, 1024


class Counting(DeviceMemoryResource):
    releases = 0

    def deallocate(self, ptr: int, size: int, *, stream: object = None) -> None:
        self.releases += 1
        super().deallocate(ptr, size, stream=stream)


def main() -> None:
    device = Device()
    device.set_current()
    stream = device.create_stream()
    mr = Counting(device)
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter_ns()
        for _ in range(PAIRS):
            ptr = driver.cuMemAllocFromPoolAsync(BYTES, mr.handle, stream.handle)[1]
            Buffer.from_handle(int(ptr), BYTES, mr=mr).close(stream)
        times.append((time.perf_counter_ns() - start) / PAIRS)
    if mr.releases != ROUNDS * PAIRS:
        raise SystemExit(f"the override ran {mr.releases} times")
    print("cuda_core", statistics.median(times))


main()
