"""What several test files share."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TRAINING = ROOT / "examples/training.lua"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# Writes a line for each override to the file in the setting log, and refuses 13 bytes.
LOGGING = """
local Base = cumr.Adaptor
local mr = Base:new(cumr.CachingMemoryResource:new(env.device))
local log = assert(io.open(env.settings.log, "a"))
log:setvbuf("no")
function mr:allocate(size, stream)
  if size == 13 then return nil, "thirteen is unlucky" end
  if size == 17 then error("seventeen is a bug") end
  log:write(("allocate %d\\n"):format(size))
  return Base.allocate(self, size, stream)
end
function mr:deallocate(ptr, size, stream)
  log:write(("deallocate %d\\n"):format(size))
  return Base.deallocate(self, ptr, size, stream)
end
return mr
"""

# Sends requests of more than 4 MiB past the cache.
ROUTING = """
local Base = cumr.CachingMemoryResource
local mr, large = Base:new(env.device), cumr.VirtualMemoryResource:new(env.device)
function mr:allocate(size, stream)
  return Base.allocate(size > 4 << 20 and large or self, size, stream)
end
return mr
"""


def run(*command, cwd=None, **variables):
    return subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )


def python(code, *arguments, **options):
    return run(sys.executable, "-c", code, *arguments, **options)


def call(name, *arguments, result=ctypes.c_int):
    """Calls into the package's libraries, for the simulator's controls and PyTorch's hooks."""
    from cumr import _native

    function = _native.library["cumr_" + name]
    function.restype = result
    return function(*arguments)


def configure_devices(count):
    options = (ctypes.c_size_t * 3)(24, 0, count)  # a cumr_sim_options
    assert call("sim_configure", options) == 0


def create_stream():
    stream = ctypes.c_void_p()
    assert call("stream_create", 0, ctypes.byref(stream)) == 0
    return ctypes.c_void_p(call("stream_handle", stream, result=ctypes.c_void_p))
