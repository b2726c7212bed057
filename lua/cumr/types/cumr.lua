---@meta cumr
-- Types for editors. Add this folder to the language server's workspace.library.

---A number of bytes, or text such as "512MiB".
---@alias cumr.Size integer|string

---@alias cumr.Failure "out_of_memory"|"refused"

---A socket or file descriptor failed; "closed" means that the peer has gone.
---@alias cumr.IOFailure "io"|"timeout"|"closed"|"out_of_memory"

---A device, the host, or one of the host's NUMA nodes.
---@alias cumr.Location cumr.Device|integer|"host"|{ numa_id: integer }

---@class cumr.Live
---@field allocations integer blocks that are out or kept
---@field pools integer
---@field reservations integer address ranges
---@field physical_allocations integer
---@field streams integer
---@field graphs integer
---@field ipc_descriptors integer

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

---The tag that an allocation would get now: the thread's, or else that of the stream given.
---@param stream cumr.Stream?
---@return string?
function cumr.get_tag(stream) end

---Sets the thread's tag.
---@param tag string? a path such as "tenant/model"; nil for none
---@return string? previous
function cumr.set_tag(tag) end

---Calls action with that as the thread's tag, and puts the old one back. action cannot yield.
---@param tag string?
---@param action function
---@param ... any passed to action
---@return any ... what action returns
function cumr.with_tag(tag, action, ...) end

---What the policy's run before kept under that name, or else a new one.
---@param env cumr.Environment
---@param name string
---@param what table|function a class or a function that makes it, or the table itself
---@param ... any the arguments for that
---@return any
function cumr.keep(env, name, what, ...) end

---The settings whose names begin with prefix, by the rest of their names.
---@param env cumr.Environment
---@param prefix string
---@return table<string, string>
function cumr.settings_under(env, prefix) end

---@class cumr.Device
---@field device_id integer
---@field name string
---@field default_stream cumr.Stream
cumr.Device = {}

---@return cumr.Stream
function cumr.Device:create_stream() end

function cumr.Device:sync() end

---Lets `peer` read and write all of cumr's memory on this device, for good.
---@param peer cumr.Device|integer
function cumr.Device:enable_peer_access(peer) end

---@return integer free_bytes
---@return integer total_bytes
function cumr.Device:memory_info() end

---@class cumr.Stream
---@field handle integer the CUstream
---@field id integer never reused; key tables by it
---@field device cumr.Device
---@field is_closed boolean
---@field is_capturing boolean
---@field tag string?
cumr.Stream = {}

---For the allocations on it of threads that have no tag.
---@param tag string?
function cumr.Stream:set_tag(tag) end

function cumr.Stream:sync() end

---Orders this stream's later work after what is queued on the other now.
---@param other cumr.Stream
function cumr.Stream:wait(other) end

---Until the capture ends, work on the stream goes into the graph and does not run.
---@return cumr.Graph
function cumr.Stream:begin_capture() end

function cumr.Stream:close() end

---@class cumr.Graph
---@field exec_handle integer? the CUgraphExec, once the capture has ended
---@field is_closed boolean
cumr.Graph = {}

---@return cumr.Graph self
function cumr.Graph:end_capture() end

---@param stream cumr.Stream? by default the one that was captured
---@return true? launched nil if there is no room for the graph's memory
---@return string? message
---@return "out_of_memory"? code
function cumr.Graph:launch(stream) end

---Keeps a buffer alive until the graph is gone, and orders its release after every launch.
---@param buffer cumr.Buffer
function cumr.Graph:keep(buffer) end

---Abandons a capture that has not ended.
function cumr.Graph:close() end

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
---@field is_managed boolean
---@field tag string?
---@field is_asleep boolean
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

---Queues a move of managed memory.
---@param location cumr.Location
---@param stream cumr.Stream?
function cumr.Buffer:prefetch(location, stream) end

---What is left out stays as it is.
---@class cumr.Advice
---@field read_mostly boolean?
---@field preferred_location cumr.Location|false|nil false for none
---@field accessed_by (cumr.Device|integer|"host")[]? replaces the list

---@param advice cumr.Advice
function cumr.Buffer:advise(advice) end

---@class cumr.ManagedState
---@field read_mostly boolean
---@field preferred_location cumr.Location?
---@field last_prefetch_location cumr.Location?
---@field accessed_by (cumr.Device|"host")[]

---What holds for all pages of a managed buffer.
---@return cumr.ManagedState
function cumr.Buffer:managed_state() end

---@class cumr.DLPackOptions
---@field dtype string? such as "float32"; "uint8" by default
---@field shape integer[]? row-major; by default one dimension over the whole buffer
---@field stream cumr.Stream? the consumer's

---@param options cumr.DLPackOptions?
---@return cumr.DLPackTensor
function cumr.Buffer:to_dlpack(options) end

---Waits for the buffer's stream, and describes the buffer with fresh file descriptors.
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Buffer:ipc_descriptor() end

---@param mr cumr.MemoryResource virtual memory of the same device, or a pool that maps the same pool
---@param descriptor cumr.IPCDescriptor
---@param stream cumr.Stream?
---@return cumr.Buffer?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Buffer.from_ipc_descriptor(mr, descriptor, stream) end

---It keeps the memory alive until it is closed, or its consumer calls the deleter.
---@class cumr.DLPackTensor
---@field handle integer the address of the DLManagedTensorVersioned
---@field is_closed boolean
cumr.DLPackTensor = {}

---Hands the tensor to a consumer, who must call its deleter.
---@return integer handle
function cumr.DLPackTensor:detach() end

function cumr.DLPackTensor:close() end

---@class cumr.IPCDescriptor
---@field size integer of the buffer
---@field offset integer from the first chunk's start
---@field fds integer[] one for each chunk; they stay the descriptor's
---@field sizes integer[] of the chunks
---@field message string all but the file descriptors, in the wire format
---@field is_closed boolean
cumr.IPCDescriptor = {}

---For virtual memory only. It duplicates the file descriptors.
---@param fds integer[]
---@param sizes integer[]
---@param options { offset: cumr.Size?, size: cumr.Size? }?
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor.from_fds(fds, sizes, options) end

---It duplicates the file descriptors.
---@param message string
---@param fds integer[]
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor.from_message(message, fds) end

---@param socket cumr.IPCSocket|integer or the file descriptor of a Unix stream socket
---@param timeout number? seconds; none by default
---@return true?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor:send(socket, timeout) end

---@param socket cumr.IPCSocket|integer
---@param timeout number? seconds; none by default
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor.receive(socket, timeout) end

function cumr.IPCDescriptor:close() end

---@class cumr.IPCSocket
---@field fd integer
---@field is_closed boolean
cumr.IPCSocket = {}

---Makes a Unix socket that only this user can reach. Closing it removes the file.
---@param path string
---@return cumr.IPCSocket?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCSocket.listen(path) end

---@param path string
---@param timeout number? seconds to wait for a listener; 0 by default
---@return cumr.IPCSocket?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCSocket.connect(path, timeout) end

---@param timeout number? seconds; none by default
---@return cumr.IPCSocket?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCSocket:accept(timeout) end

function cumr.IPCSocket:close() end

---@class cumr.MemoryResource
---@field device cumr.Device?
---@field is_device_accessible boolean
---@field is_host_accessible boolean
---@field is_managed boolean
---@field is_ipc_enabled boolean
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

---The fields that the three kinds of pool share.
---@class cumr.Pool: cumr.MemoryResource
---@field handle integer the CUmemoryPool
---@field is_handle_owned boolean false if it is borrowed
---@field is_mapped boolean whether it is another process's
---@field attributes cumr.PoolAttributes

---@class cumr.PoolOptions
---@field max_size cumr.Size?
---@field release_threshold cumr.Size?
---@field peers (cumr.Device|integer)[]?
---@field ipc_enabled boolean? its buffers can be shared with other processes
---@field ipc_descriptor cumr.IPCDescriptor? maps that buffer's pool, in place of making one

---@class cumr.DeviceMemoryResource: cumr.Pool
cumr.DeviceMemoryResource = {}

---@param device cumr.Device|integer
---@param options cumr.PoolOptions? without any, it borrows the device's pool
function cumr.DeviceMemoryResource:init(device, options) end

---@return cumr.Device[]
function cumr.DeviceMemoryResource:peers() end

---Lets these devices and no other peers reach the pool's memory.
---@param devices (cumr.Device|integer)[]
function cumr.DeviceMemoryResource:set_peers(devices) end

---@class cumr.PinnedOptions: cumr.PoolOptions
---@field numa_id integer? by default the node nearest to the device

---@class cumr.PinnedMemoryResource: cumr.Pool
---@field numa_id integer? of a pool that it made
cumr.PinnedMemoryResource = {}

---@param device cumr.Device|integer
---@param options cumr.PinnedOptions? without any, it borrows the host's pool
function cumr.PinnedMemoryResource:init(device, options) end

---@return cumr.Device[]
function cumr.PinnedMemoryResource:peers() end

---Lets these devices and no other peers reach the pool's memory.
---@param devices (cumr.Device|integer)[]
function cumr.PinnedMemoryResource:set_peers(devices) end

---Only one that is pooled has a handle and attributes.
---@class cumr.ManagedMemoryResource: cumr.Pool
---@field preferred_location cumr.Location?
cumr.ManagedMemoryResource = {}

---@param device cumr.Device|integer
---@param options { preferred_location: cumr.Location?, pooled: boolean? }?
function cumr.ManagedMemoryResource:init(device, options) end

---Device memory from cuMemAlloc.
---@class cumr.SynchronousMemoryResource: cumr.MemoryResource
cumr.SynchronousMemoryResource = {}

---@param device cumr.Device|integer
---@param options {}?
function cumr.SynchronousMemoryResource:init(device, options) end

---Page-locked host memory from cuMemHostAlloc.
---@class cumr.LegacyPinnedMemoryResource: cumr.MemoryResource
cumr.LegacyPinnedMemoryResource = {}

---@param device cumr.Device|integer
---@param options {}?
function cumr.LegacyPinnedMemoryResource:init(device, options) end

---@class cumr.GraphAttributes
---@field reserved_mem_current integer
---@field reserved_mem_high integer set 0 to reset it
---@field used_mem_current integer
---@field used_mem_high integer set 0 to reset it

---Memory that a graph allocates at each launch. It needs a stream that is capturing.
---@class cumr.GraphMemoryResource: cumr.MemoryResource
---@field attributes cumr.GraphAttributes
cumr.GraphMemoryResource = {}

---@param device cumr.Device|integer
---@param options {}?
function cumr.GraphMemoryResource:init(device, options) end

---@alias cumr.Access "rw"|"r"|"none"

---@class cumr.VirtualOptions
---@field location_type "device"|"host"|"host_numa"|nil
---@field numa_id integer? implies "host_numa"
---@field handle_type "posix_fd"|"none"|nil
---@field granularity "recommended"|"minimum"|nil
---@field self_access cumr.Access?
---@field peer_access cumr.Access?
---@field peers (cumr.Device|integer)[]?
---@field addr_hint integer?
---@field addr_align cumr.Size?
---@field gpu_direct_rdma boolean?

---@class cumr.VirtualMemoryResource: cumr.MemoryResource
cumr.VirtualMemoryResource = {}

---@param device cumr.Device|integer
---@param options cumr.VirtualOptions?
function cumr.VirtualMemoryResource:init(device, options) end

---Gives a new buffer of at least that size over the same memory. Either may close first.
---@param buffer cumr.Buffer
---@param size cumr.Size
---@param options cumr.VirtualOptions? for the added memory only
---@return cumr.Buffer?
---@return string? message
---@return cumr.Failure? code
function cumr.VirtualMemoryResource:modify_allocation(buffer, size, options) end

---Gives the device the buffers' memory back, and keeps their addresses.
---@param options { tag: string?, discard: boolean? }? with discard, no copy is kept on the host
---@return integer? bytes
---@return cumr.LeftAwake|string|nil left what stayed awake, if any did; or a failure's message
---@return "out_of_memory"? code
function cumr.VirtualMemoryResource:sleep(options) end

---Wakes all of them or none.
---@param options { tag: string? }?
---@return integer? bytes
---@return string? message
---@return "out_of_memory"? code
function cumr.VirtualMemoryResource:wake(options) end

---The bytes that a sleep was asked for and could not give back: in all, and by cause.
---@class cumr.LeftAwake
---@field bytes integer
---@field exported integer
---@field imported integer
---@field other_tags integer

---@class cumr.CacheUsage
---@field live_bytes integer
---@field reserved_bytes integer
---@field pending_bytes integer
---@field largest_free_block integer

---@class cumr.CachingMemoryResource: cumr.MemoryResource
cumr.CachingMemoryResource = {}

---@param device cumr.Device|integer
---@param options { limit: cumr.Limit? }?
function cumr.CachingMemoryResource:init(device, options) end

---@param limit cumr.Limit? nil lifts it
function cumr.CachingMemoryResource:set_limit(limit) end

---@return cumr.CacheUsage
function cumr.CachingMemoryResource:usage() end

---@class cumr.Adaptor: cumr.MemoryResource
---@field upstream cumr.MemoryResource
cumr.Adaptor = {}

---@param upstream cumr.MemoryResource
---@param options {}?
function cumr.Adaptor:init(upstream, options) end

---A size, or a share of the device such as "25%".
---@alias cumr.Limit integer|string

---@class cumr.QuotaUsage
---@field used_bytes integer
---@field limit integer? its own
---@field available_bytes integer? the largest request that all limits admit

---Limits the bytes requested through it, in total and by tag.
---@class cumr.Quota: cumr.MemoryResource
---@field upstream cumr.MemoryResource
cumr.Quota = {}

---@param upstream cumr.MemoryResource
---@param options { limit: cumr.Limit?, tags: table<string, cumr.Limit>? }?
function cumr.Quota:init(upstream, options) end

---@param limit cumr.Limit? nil lifts it
---@param tag string? the total by default
function cumr.Quota:set_limit(limit, tag) end

---@param tag string? the total by default
---@return cumr.QuotaUsage
function cumr.Quota:usage(tag) end

---@return table<string, integer> limits by tag, with the total under ""
function cumr.Quota:limits() end

---@class cumr.Figures
---@field current_bytes integer
---@field peak_bytes integer
---@field total_bytes integer
---@field current_count integer
---@field total_count integer

---@class cumr.SizeClass: cumr.Figures
---@field max_size integer a power of two, which its sizes are more than half of

---@class cumr.Snapshot: cumr.Figures
---@field by_tag table<string, cumr.Figures> each includes the tags beneath it
---@field by_size cumr.SizeClass[] smallest first

---@class cumr.LiveAllocation
---@field ptr integer
---@field size integer
---@field tag string?
---@field where string

---Counts the bytes requested through it.
---@class cumr.Stats: cumr.MemoryResource
---@field upstream cumr.MemoryResource
cumr.Stats = {}

---@param upstream cumr.MemoryResource
---@param options { track_live: boolean? }?
function cumr.Stats:init(upstream, options) end

---@return cumr.Snapshot
function cumr.Stats:snapshot() end

---Lowers every peak to the current figure.
function cumr.Stats:reset_peaks() end

---Oldest first. It needs track_live.
---@return cumr.LiveAllocation[]
function cumr.Stats:live_allocations() end

---The first three choose the candidates. nth or chance, one of which is needed, says which fail.
---@class cumr.FaultsOptions
---@field min_size cumr.Size?
---@field max_size cumr.Size?
---@field tag string?
---@field nth integer? counted from 1
---@field chance number? from 0, which only counts, to 1, which fails every candidate
---@field seed integer? needs a chance above 0
---@field persist boolean? all candidates after the first failure fail too

---Fails chosen allocations with "out_of_memory".
---@class cumr.Faults: cumr.MemoryResource
---@field upstream cumr.MemoryResource
cumr.Faults = {}

---@param upstream cumr.MemoryResource
---@param options cumr.FaultsOptions? without any, it only counts
function cumr.Faults:init(upstream, options) end

---Replaces all the options, and counts from the start again.
---@param options cumr.FaultsOptions?
function cumr.Faults:configure(options) end

---@return { candidates: integer, injected: integer }
function cumr.Faults:counts() end

---In a path, {pid}, {rank} and {device} stand for those numbers.
---@class cumr.TraceOptions
---@field path string? of the log; each device needs its own
---@field ring integer? how many events it remembers; 1024 by default
---@field dump_path string? gets those at each failed allocation

---@class cumr.TraceEvent
---@field action "allocate"|"free"|"allocate failure"
---@field thread integer
---@field microseconds integer since the epoch
---@field ptr integer
---@field size integer
---@field stream integer its handle; 0 for the default stream
---@field tag string?

---Logs what passes through it, in RMM's CSV format.
---@class cumr.Trace: cumr.MemoryResource
---@field upstream cumr.MemoryResource
cumr.Trace = {}

---@param upstream cumr.MemoryResource
---@param options cumr.TraceOptions?
function cumr.Trace:init(upstream, options) end

---Writes out the rows that are buffered. It fails if any row has ever been lost.
---@return true?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Trace:flush() end

---Writes the ring to a file.
---@param path string? stderr by default
---@return true?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Trace:dump(path) end

---The ring, oldest first.
---@return cumr.TraceEvent[]
function cumr.Trace:events() end

cumr.sim = {}

---@param options { devices: integer?, memory: cumr.Size? }
function cumr.sim.configure(options) end

---@param stream cumr.Stream
function cumr.sim.hold(stream) end

---@param stream cumr.Stream
function cumr.sim.resume(stream) end

---@param n integer 0 cancels
function cumr.sim.fail_call(n) end

---Acts as a device-side assert, which lasts for the rest of the process.
function cumr.sim.fail_device() end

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
