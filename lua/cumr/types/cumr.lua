---@meta cumr
-- Types for editors. Add this folder to the language server's workspace.library.

---A number of bytes, or text such as "512MiB".
---@alias cumr.Size integer|string

---@alias cumr.Failure "out_of_memory"|"refused"

---@class cumr.Live
---@field allocations integer blocks that are out or kept
---@field pools integer
---@field reservations integer address ranges
---@field physical_allocations integer
---@field streams integer

---@class cumr
---@field version string
local cumr = {}

---Loads the back end, if this is the first use of a device.
---@param ordinal integer? 0 by default
---@return cumr.Device
function cumr.device(ordinal) end

---@return integer
function cumr.device_count() end

---@return "cuda"|"sim"
function cumr.backend() end

---@param size cumr.Size
---@return integer bytes
function cumr.size(size) end

---Counts for the whole process.
---@return cumr.Live
function cumr.live() end

---Runs the releases that are queued or were put off.
function cumr.poll() end

---Collects garbage until that releases no more, then polls.
function cumr.collect() end

---@class cumr.Device
---@field device_id integer
---@field name string
---@field default_stream cumr.Stream
cumr.Device = {}

---@return cumr.Stream
function cumr.Device:create_stream() end

function cumr.Device:sync() end

---@return integer free_bytes
---@return integer total_bytes
function cumr.Device:memory_info() end

---@class cumr.Stream
---@field handle integer the CUstream
---@field id integer never reused; key tables by it
---@field device cumr.Device
---@field is_closed boolean
cumr.Stream = {}

function cumr.Stream:sync() end

---Orders this stream's later work after what is queued on the other now.
---@param other cumr.Stream
function cumr.Stream:wait(other) end

function cumr.Stream:close() end

---@class cumr.HandleOptions
---@field mr cumr.MemoryResource? the buffer owns the pointer, and releases it there
---@field owner any? kept alive as long as the buffer
---@field stream cumr.Stream?

---@class cumr.Buffer
---@field ptr integer
---@field size integer
---@field memory_resource cumr.MemoryResource?
---@field is_closed boolean
---@field device cumr.Device?
---@field is_device_accessible boolean
---@field is_host_accessible boolean
cumr.Buffer = {}

---@param ptr integer
---@param size integer
---@param options cumr.HandleOptions?
---@return cumr.Buffer
function cumr.Buffer.from_handle(ptr, size, options) end

---@param stream cumr.Stream?
function cumr.Buffer:close(stream) end

---@param stream cumr.Stream
function cumr.Buffer:set_deallocation_stream(stream) end

---The memory is not reused before the work that this stream has at the release is done.
---@param stream cumr.Stream
function cumr.Buffer:record_stream(stream) end

---@param offset integer from 0
---@param size integer
---@return cumr.Buffer
function cumr.Buffer:slice(offset, size) end

---Closes the buffer without a release; its resource keeps the block.
---@return integer ptr
---@return integer size
function cumr.Buffer:detach() end

---@param value integer|string a byte, or a pattern of 1, 2 or 4 bytes
---@param stream cumr.Stream?
function cumr.Buffer:fill(value, stream) end

---@param destination cumr.Buffer of the same size
---@param stream cumr.Stream?
---@return cumr.Buffer destination
function cumr.Buffer:copy_to(destination, stream) end

---@param source cumr.Buffer of the same size
---@param stream cumr.Stream?
---@return cumr.Buffer self
function cumr.Buffer:copy_from(source, stream) end

---@param text string
---@param offset integer?
---@param stream cumr.Stream?
function cumr.Buffer:write(text, offset, stream) end

---@param offset integer?
---@param length integer?
---@param stream cumr.Stream?
---@return string
function cumr.Buffer:read(offset, length, stream) end

---@class cumr.MemoryResource
---@field device cumr.Device?
---@field is_device_accessible boolean
---@field is_host_accessible boolean
---@field is_closed boolean
---@field on_exhausted (fun(self: cumr.MemoryResource, size: integer, stream: cumr.Stream?, attempt: integer): boolean|cumr.Buffer|nil)?
cumr.MemoryResource = {}

---@generic T
---@param self T
---@param name string?
---@return T
function cumr.MemoryResource:extend(name) end

---@generic T
---@param self T
---@param ... any passed to init
---@return T
function cumr.MemoryResource:new(...) end

function cumr.MemoryResource:init() end

---@param size integer
---@param stream cumr.Stream?
---@return cumr.Buffer?
---@return string? message
---@return cumr.Failure? code
function cumr.MemoryResource:allocate(size, stream) end

---@param ptr integer
---@param size integer
---@param stream cumr.Stream?
function cumr.MemoryResource:deallocate(ptr, size, stream) end

---Takes a Buffer over, so that its release comes here. A failure passes through.
---@param buffer cumr.Buffer?
---@param message string?
---@param code cumr.Failure?
---@return cumr.Buffer?
---@return string? message
---@return cumr.Failure? code
function cumr.MemoryResource:adopt(buffer, message, code) end

---@param keep cumr.Size? 0 by default
function cumr.MemoryResource:trim(keep) end

function cumr.MemoryResource:close() end

---@class cumr.PoolAttributes
---@field release_threshold integer
---@field reserved_mem_current integer
---@field reserved_mem_high integer set 0 to reset it
---@field used_mem_current integer
---@field used_mem_high integer set 0 to reset it
---@field reuse_follow_event_dependencies boolean
---@field reuse_allow_opportunistic boolean
---@field reuse_allow_internal_dependencies boolean

---@class cumr.DeviceMemoryResource: cumr.MemoryResource
---@field handle integer the CUmemoryPool
---@field attributes cumr.PoolAttributes
cumr.DeviceMemoryResource = {}

---@param device cumr.Device|integer
---@param options { max_size: cumr.Size?, release_threshold: cumr.Size? }? without any, it borrows the device's pool
function cumr.DeviceMemoryResource:init(device, options) end

---@class cumr.VirtualMemoryResource: cumr.MemoryResource
cumr.VirtualMemoryResource = {}

---@param device cumr.Device|integer
---@param options {}?
function cumr.VirtualMemoryResource:init(device, options) end

---@class cumr.CacheUsage
---@field live_bytes integer
---@field reserved_bytes integer
---@field pending_bytes integer
---@field largest_free_block integer

---@class cumr.CachingMemoryResource: cumr.MemoryResource
cumr.CachingMemoryResource = {}

---@param device cumr.Device|integer
---@param options { limit: cumr.Size? }?
function cumr.CachingMemoryResource:init(device, options) end

---@return cumr.CacheUsage
function cumr.CachingMemoryResource:usage() end

---@class cumr.Adaptor: cumr.MemoryResource
---@field upstream cumr.MemoryResource
cumr.Adaptor = {}

---@param upstream cumr.MemoryResource
---@param options {}?
function cumr.Adaptor:init(upstream, options) end

cumr.sim = {}

---@param options { devices: integer?, memory: cumr.Size? }
function cumr.sim.configure(options) end

---@param stream cumr.Stream
function cumr.sim.hold(stream) end

---@param stream cumr.Stream
function cumr.sim.resume(stream) end

---@param n integer 0 cancels
function cumr.sim.fail_call(n) end

---How often the host waited for a held stream that nobody resumed.
---@return integer
function cumr.sim.stalls() end

---@return integer
function cumr.sim.violations() end

---The argument of a policy script: `local env = ...`
---@class cumr.Environment
---@field device cumr.Device
---@field settings table<string, string>
---@field host table<string, function>
---@field previous cumr.MemoryResource? on a reload

return cumr
