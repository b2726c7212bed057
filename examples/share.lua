-- Two processes over the same GPU memory. Start both, in either order:
--   cumr-lua share.lua give /tmp/share.socket &
--   cumr-lua share.lua take /tmp/share.socket
local cumr = require "cumr"

local role, path = ...
assert((role == "give" or role == "take") and path, "usage: share.lua give|take SOCKET_PATH")
local SECONDS = 30
local mr <close> = cumr.VirtualMemoryResource:new(0)

if role == "give" then
  local buffer <close> = assert(mr:allocate(1024))
  buffer:write("ping")
  local listener <close> = assert(cumr.IPCSocket.listen(path))
  local socket <close> = assert(listener:accept(SECONDS))
  local descriptor <close> = assert(buffer:ipc_descriptor())
  assert(descriptor:send(socket, SECONDS))
  local _, message, code = cumr.IPCDescriptor.receive(socket, SECONDS)
  assert(code == "closed", message) -- the taker hangs up when it is done
  print("the giver reads " .. buffer:read(0, 4))
else
  local socket <close> = assert(cumr.IPCSocket.connect(path, SECONDS))
  local descriptor <close> = assert(cumr.IPCDescriptor.receive(socket, SECONDS))
  local buffer <close> = assert(cumr.Buffer.from_ipc_descriptor(mr, descriptor))
  print("the taker reads " .. buffer:read(0, 4))
  buffer:write("pong")
end
