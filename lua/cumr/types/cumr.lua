---@meta cumr
-- Types for editors. Add this folder to the language server's workspace.library.
-- ./dev reference makes docs/lua.md from this file, and copies the plain comments below into it.

-- ## The module

---The table that `require "cumr"` returns. Beside these functions it holds the classes of
---resources, and the methods of each other type under that type's name, such as `cumr.Buffer`.
---@class cumr
---@field version string # cumr's version, such as "0.1.0".
local cumr = {}

---Returns a device by its CUDA ordinal. The first use of a device loads the driver or the
---simulator.
---@param ordinal integer? # By default 0.
---@return cumr.Device
function cumr.device(ordinal) end

---Counts the devices that the back end sees.
---@return integer
function cumr.device_count() end

---Says whether this process uses the CUDA driver or the simulator. See docs/simulator.md.
---@return "cuda"|"sim"
function cumr.backend() end

---Converts a number, or text such as "1.5 GiB", to bytes. `KiB` and `K` are 1024 and `KB` is 1000,
---and so on up to `P`. It raises for any other text.
---@param size cumr.Size
---@return integer bytes
function cumr.size(size) end

---Counts cumr's live objects in the whole process, which is how a test finds leaks.
---@return cumr.Live
function cumr.live() end

---Runs the releases that other threads have queued, and those that had to wait for the end of a
---stream capture. It also calls `on_events` and `on_level` with all that waits for them.
function cumr.poll() end

---Collects garbage until that releases no more memory, and then calls `cumr.poll`.
function cumr.collect() end

---Returns the tag that an allocation would get now. That is the thread's, or if the thread has
---none, that of the stream given. See docs/adaptors.md#tags.
---@param stream cumr.Stream?
---@return string?
function cumr.get_tag(stream) end

---Sets the calling thread's tag, which says whom its allocations are for.
---@param tag string? # A path such as "tenant/model", or nil for no tag.
---@return string? previous
function cumr.set_tag(tag) end

---Calls `action(...)` with `tag` as the thread's tag, and then puts the old one back. It returns
---what `action` returns. `action` cannot yield.
---@param tag string?
---@param action function
---@param ... any
---@return any ...
function cumr.with_tag(tag, action, ...) end

---Lets a policy keep a resource or a table across reloads. It returns what the script's previous
---run kept under that name, or else makes it. See docs/policy.md#keeping-things-across-reloads.
---@param env cumr.Environment
---@param name string
---@param what table|function # A class or a function that makes the thing, or the table to keep.
---@param ... any # The arguments for that class or function.
---@return any
function cumr.keep(env, name, what, ...) end

---Reads a family of a policy's settings. For the prefix "limit.", the setting `limit.chat` appears
---in the result as `chat`. See docs/policy.md#settings.
---@param env cumr.Environment
---@param prefix string
---@return table<string, string>
function cumr.settings_under(env, prefix) end

---Makes the process a member of a group, which shares a budget with other processes. Joining the
---same group again changes the options that are given. See docs/groups.md.
---@param name string
---@param options cumr.GroupOptions?
function cumr.join_group(name, options) end

---Leaves the group, if the process is in one.
function cumr.leave_group() end

---Returns the figures of the process's group on a device, or nil if it is in no group.
---@param device cumr.Device|integer|nil # By default 0.
---@return cumr.GroupUsage?
function cumr.group_usage(device) end

---The options of `cumr.join_group`.
---@class cumr.GroupOptions
---@field share cumr.Size? # What no other member may take, on each device that this process uses.
---@field cap cumr.Size? # The most that this process may hold of each device.
---@field wait number? # The seconds that a request waits for the other members, by default 5.

---The result of `cumr.group_usage`. It counts physical memory, with what caches keep idle.
---@class cumr.GroupUsage
---@field name string # The group's name.
---@field budget integer? # The budget, or nil if there is none.
---@field held_bytes integer # What all members hold.
---@field own_bytes integer # What this process holds.
---@field available_bytes integer? # How much more it could take without asking, or nil if nothing limits it.
---@field member_count integer # The members that use the device.

---The result of `cumr.live`.
---@class cumr.Live
---@field allocations integer # Blocks that a caller holds or a script keeps for reuse.
---@field pools integer # Driver pools that cumr created, or mapped from another process.
---@field reservations integer # Reserved ranges of virtual addresses.
---@field physical_allocations integer # Pieces of physical memory that are mapped into those ranges.
---@field streams integer # Streams that cumr created.
---@field graphs integer # Graphs that cumr captured or is capturing.
---@field ipc_descriptors integer # IPC descriptors, whether made here or received.

---The argument of a policy script, which begins with `local env = ...`. See docs/policy.md.
---@class cumr.Environment
---@field device cumr.Device # The device that this run of the script must return a resource for.
---@field settings table<string, string> # The host's settings. One that the script does not read fails the load.
---@field host table<string, function> # The functions that the host offers to the script.
---@field previous cumr.MemoryResource? # During a reload, the resource that the script returned before.

-- ## Resources
--
-- A resource is an allocator. A source of memory is made with `Class:new(device [, options])`,
-- and an adaptor with `Class:new(upstream [, options])`. Start with `CachingMemoryResource`. A
-- device is a Device or its number, and a size in the options may also be text such as "512MiB".

---The base class of every resource, also of one that you write in Lua. See
---docs/policy.md#subclassing.
---@class cumr.MemoryResource
---@field device cumr.Device? # The device that it belongs to, or nil for plain host memory.
---@field is_device_accessible boolean # Whether kernels on that device can use its memory.
---@field is_host_accessible boolean # Whether the CPU can use its memory.
---@field is_managed boolean # Whether it gives CUDA managed memory.
---@field is_ipc_enabled boolean # Whether its buffers can be shared with other processes.
---@field is_closed boolean # Whether `close` has been called.
---@field on_exhausted cumr.OnExhausted? # Define this to act when an allocation finds no room.
---@field on_pressure cumr.OnPressure? # Define this to act when another process needs memory.
---@field on_timer cumr.OnTimer? # Define this for `set_timer` to call.
cumr.MemoryResource = {}

---Makes a subclass, whose methods you can override. C callers go through the overrides too.
---@generic T
---@param self T
---@param name string? # The class's name in messages.
---@return T subclass
function cumr.MemoryResource:extend(name) end

---Makes an instance of the class, and calls its `init` with these arguments. So the `init` of each
---built-in class says what its `new` takes.
---@generic T
---@param self T
---@param ... any
---@return T instance
function cumr.MemoryResource:new(...) end

---Sets up a new instance. A subclass that overrides it must call the `init` of its base.
function cumr.MemoryResource:init() end

---Allocates a Buffer in stream order: work that is queued on the stream after this call may use it.
---A size of 0 gives an empty Buffer, whose release does not reach `deallocate`.
---@param size integer # The bytes, as a number and not as text.
---@param stream cumr.Stream? # By default the device's default stream.
---@return cumr.Buffer?
---@return string? message
---@return cumr.Failure? code
function cumr.MemoryResource:allocate(size, stream) end

---cumr calls this when a block is released, so override it to see releases. Do not call it to
---release a Buffer: close the Buffer instead.
---
---The base method frees a kept block, which is one that was released but has not been freed yet. An
---override that does not call its base keeps the block for reuse. See docs/lifetime.md#the-ledger.
---@param ptr integer
---@param size integer
---@param stream cumr.Stream?
function cumr.MemoryResource:deallocate(ptr, size, stream) end

---Takes over another resource's Buffer, and returns one whose release comes to this resource. If it
---is given `nil, message, code`, it returns that, so `self:adopt(other:allocate(size))` needs no
---check in between.
---@param buffer cumr.Buffer?
---@param message string?
---@param code cumr.Failure?
---@return cumr.Buffer?
---@return string? message
---@return cumr.Failure? code
function cumr.MemoryResource:adopt(buffer, message, code) end

---Gives unused memory back to the device, as far as the live allocations allow.
---@param keep cumr.Size? # How much may stay reserved, by default nothing.
function cumr.MemoryResource:trim(keep) end

---Has `on_timer` called at intervals, until the resource is closed. A resource has one timer, which
---this starts afresh. See docs/policy.md#timers.
---@param seconds number|string|nil # At least 0.001, or nil to end the timer.
function cumr.MemoryResource:set_timer(seconds) end

---Drops Lua's reference, as the end of a `<close>` variable does. Open Buffers stay valid, and the
---resource ends with the last of them.
function cumr.MemoryResource:close() end

---Runs when a built-in `allocate` or a wake finds no memory, or a Quota has no room. It returns
---`true` to try again, a tag to put to sleep before that, a Buffer to hand out instead, or nothing
---to let the request fail. See docs/policy.md#running-out.
---@alias cumr.OnExhausted fun(self: cumr.MemoryResource, size: integer, stream: cumr.Stream?, attempt: integer, shortage: cumr.Shortage): boolean|string|cumr.Buffer|nil

---What `on_exhausted` learns of the limit that was met.
---@class cumr.Shortage
---@field limit "device"|"process"|"group"|"cache"|"quota"|"resource" # The last is one that cumr cannot measure, such as a pool's `max_size`.
---@field limit_tag string? # For a Quota, the tag whose limit it is, or nil for the total.
---@field missing integer # The bytes that have to be freed, at the least.
---@field tag string? # The tag of the request.
---@field is_wake boolean # Whether it is a wake that needs the room.

---Runs when the process holds more than its share, and its group needs that many bytes. It may
---release memory, which cumr then gives back. See docs/groups.md#evicting.
---@alias cumr.OnPressure fun(self: cumr.MemoryResource, bytes: integer)

---Runs at the intervals that `set_timer` has set.
---@alias cumr.OnTimer fun(self: cumr.MemoryResource)

---Says why an allocation failed: there was no memory, or a policy or a Quota turned it down.
---@alias cumr.Failure "out_of_memory"|"refused"

---A number of bytes, or text such as "512MiB", which `cumr.size` converts.
---@alias cumr.Size integer|string

---A size, or a share of the device's memory such as "25%".
---@alias cumr.Limit integer|string

-- ## The cache

---A stream-ordered cache of device memory, and the resource to start with. See docs/cache.md.
---@class cumr.CachingMemoryResource: cumr.MemoryResource
cumr.CachingMemoryResource = {}

---Sets up a cache, which takes memory from the device as requests need it.
---@param device cumr.Device|integer
---@param options cumr.CacheOptions?
function cumr.CachingMemoryResource:init(device, options) end

---Changes how much physical memory the cache may take. A lower limit trims it, and live Buffers
---stay valid. See docs/cache.md#changing-the-limit.
---@param limit cumr.Limit? # nil lifts the limit.
function cumr.CachingMemoryResource:set_limit(limit) end

---Reports how much memory the cache holds, and how much of that is in use.
---@return cumr.CacheUsage
function cumr.CachingMemoryResource:usage() end

---The options of a CachingMemoryResource.
---@class cumr.CacheOptions
---@field limit cumr.Limit? # The most physical memory that it may take, at least 2 MiB. By default it is all of the device's.

---What a cache holds at one moment.
---@class cumr.CacheUsage
---@field live_bytes integer # The live allocations, at the sizes that were requested.
---@field reserved_bytes integer # The physical memory that it has taken from the device.
---@field pending_bytes integer # Released, but still waiting for another stream or a graph.
---@field largest_free_block integer # The largest free block within the reserved memory.
---@field sleeping_bytes integer # The pages that are asleep, which no other figure includes.

-- ## Other sources of memory
--
-- These wrap the driver's own allocators, which docs/memory.md compares.

---The fields that every resource on a driver pool has. See docs/memory.md#pools.
---@class cumr.Pool: cumr.MemoryResource
---@field handle integer # The CUmemoryPool, until the resource is closed.
---@field is_handle_owned boolean # False if it borrows the driver's current pool.
---@field is_mapped boolean # Whether the pool is another process's.
---@field attributes cumr.PoolAttributes # The pool's settings and counters.

---Reading a field asks the driver, and assigning to one changes the pool. `pairs` lists them all.
---@class cumr.PoolAttributes
---@field release_threshold integer # Unused memory above this goes back to the device at a synchronization.
---@field reserved_mem_current integer # The bytes that the pool has taken from the device. It is read-only.
---@field reserved_mem_high integer # The peak of the reserved bytes. Assign 0 to reset it.
---@field used_mem_current integer # The bytes that are allocated from the pool. It is read-only.
---@field used_mem_high integer # The peak of the used bytes. Assign 0 to reset it.
---@field reuse_follow_event_dependencies boolean # Whether a stream may reuse another's freed memory when an event orders the two.
---@field reuse_allow_opportunistic boolean # Whether a stream may reuse another's freed memory once the free has completed.
---@field reuse_allow_internal_dependencies boolean # Whether the driver may make one stream wait for another in order to reuse memory.

---The options of a new pool.
---@class cumr.PoolOptions
---@field max_size cumr.Size? # The pool's largest size. The driver rounds it up to a multiple of 32 MiB, so use a Quota for an exact limit.
---@field release_threshold cumr.Size? # Unused memory above this goes back at a synchronization. By default the pool keeps all of it.
---@field peers (cumr.Device|integer)[]? # Other devices that may use the memory, as for `set_peers`.
---@field ipc_enabled boolean? # Lets its buffers be shared with other processes.
---@field ipc_descriptor cumr.IPCDescriptor? # Maps the pool of the described buffer, instead of creating one. The resource can then only import.

---Device memory from one of the driver's stream-ordered pools, as cudaMallocAsync gives it.
---@class cumr.DeviceMemoryResource: cumr.Pool
cumr.DeviceMemoryResource = {}

---Without options, it borrows the device's current pool. With any, even `{}`, it creates its own.
---@param device cumr.Device|integer
---@param options cumr.PoolOptions?
function cumr.DeviceMemoryResource:init(device, options) end

---Lists the other devices that can use the pool's memory.
---@return cumr.Device[]
function cumr.DeviceMemoryResource:peers() end

---Lets these devices, and no other peers, read and write the pool's memory. A failure changes
---nothing. See docs/memory.md#peers.
---@param devices (cumr.Device|integer)[]
function cumr.DeviceMemoryResource:set_peers(devices) end

---Page-locked host memory from a stream-ordered pool, which both the host and the device can use.
---@class cumr.PinnedMemoryResource: cumr.Pool
---@field numa_id integer? # The NUMA node of a pool that it created.
cumr.PinnedMemoryResource = {}

---Without options, it borrows the host's current pool, which needs a driver for CUDA 13. With any,
---even `{}`, it creates its own.
---@param device cumr.Device|integer
---@param options cumr.PinnedOptions?
function cumr.PinnedMemoryResource:init(device, options) end

---Lists the other devices that can use the pool's memory.
---@return cumr.Device[]
function cumr.PinnedMemoryResource:peers() end

---Lets these devices, and no other peers, read and write the pool's memory. No device can be shut
---out of the borrowed pool again. A failure changes nothing.
---@param devices (cumr.Device|integer)[]
function cumr.PinnedMemoryResource:set_peers(devices) end

---The options of a new pool of pinned memory.
---@class cumr.PinnedOptions: cumr.PoolOptions
---@field numa_id integer? # The NUMA node that holds the memory, by default the one nearest to the device.

---Managed memory, which moves to whichever processor uses it. It has a pool's fields only with the
---option `pooled`. See docs/memory.md#managed-memory.
---@class cumr.ManagedMemoryResource: cumr.Pool
---@field preferred_location cumr.Location? # The option of that name.
cumr.ManagedMemoryResource = {}

---By default the memory comes from cuMemAllocManaged, and a release blocks until its stream is
---done.
---@param device cumr.Device|integer
---@param options cumr.ManagedOptions?
function cumr.ManagedMemoryResource:init(device, options) end

---The options of a ManagedMemoryResource.
---@class cumr.ManagedOptions
---@field preferred_location cumr.Location? # Where the driver should try to keep the memory. By default there is no preference.
---@field pooled boolean? # Takes the memory from a new stream-ordered pool, which needs a driver for CUDA 13 and may refuse advice.

---Device memory from cuMemAlloc. A release blocks until its stream is done, and the driver may then
---wait for the whole device.
---@class cumr.SynchronousMemoryResource: cumr.MemoryResource
cumr.SynchronousMemoryResource = {}

---It has no options, so a table must be empty.
---@param device cumr.Device|integer
---@param options {}?
function cumr.SynchronousMemoryResource:init(device, options) end

---Page-locked host memory from cuMemHostAlloc, which every device can reach. A release blocks as
---that of a SynchronousMemoryResource does.
---@class cumr.LegacyPinnedMemoryResource: cumr.MemoryResource
cumr.LegacyPinnedMemoryResource = {}

---It has no options, so a table must be empty.
---@param device cumr.Device|integer
---@param options {}?
function cumr.LegacyPinnedMemoryResource:init(device, options) end

-- ## Virtual memory

---Gives each allocation an address range and physical memory of its own, so that it can grow
---without a copy, sleep, or be shared between processes. See docs/virtual.md.
---@class cumr.VirtualMemoryResource: cumr.MemoryResource
cumr.VirtualMemoryResource = {}

---By default the memory is on the device, which may read and write it.
---@param device cumr.Device|integer
---@param options cumr.VirtualOptions?
function cumr.VirtualMemoryResource:init(device, options) end

---The options of a VirtualMemoryResource, and of `modify_allocation`.
---@class cumr.VirtualOptions
---@field location_type "device"|"host"|"host_numa"|nil # Where the memory is, by default on the device. "host" needs a driver for CUDA 13.
---@field numa_id integer? # The NUMA node that holds the memory. It implies "host_numa".
---@field handle_type "posix_fd"|"none"|nil # Only "posix_fd" can be shared. It is the default for device memory, where the device supports it.
---@field granularity "recommended"|"minimum"|nil # Which of the driver's page sizes a size is rounded up to, by default the first.
---@field self_access cumr.Access? # What the resource's own device may do, by default "rw".
---@field peer_access cumr.Access? # What the devices in `peers` may do, by default "rw".
---@field peers (cumr.Device|integer)[]? # The other devices that get access.
---@field addr_hint integer? # The address to ask for, a multiple of the granularity. The driver may ignore it.
---@field addr_align cumr.Size? # The alignment of the address, a power of two.
---@field gpu_direct_rdma boolean? # Makes the memory usable for GPUDirect RDMA.

---Whether a device may read and write the memory, only read it, or not touch it.
---@alias cumr.Access "rw"|"r"|"none"

---Grows a Buffer without copying it. The result begins with the same physical memory, and has the
---same address if there is room. Both Buffers stay valid, and either may be closed first.
---@param buffer cumr.Buffer # A whole Buffer of virtual memory that has come from or through this resource.
---@param size cumr.Size # The least size of the result.
---@param options cumr.VirtualOptions? # They apply only to the added memory.
---@return cumr.Buffer?
---@return string? message
---@return cumr.Failure? code
function cumr.MemoryResource:modify_allocation(buffer, size, options) end

-- ## Sleep
--
-- Memory leaves the device by tag, and comes back at the same addresses. The methods are for a
-- cache, virtual memory, or an adaptor that stands on one of them. See docs/sleep.md.

---Lets a tag sleep, with all beneath it. From now on, every cache of the process gives that tag
---pages of its own. With "models/*", each tag in the place of the star sleeps by itself.
---@param tag string
---@param options cumr.LetSleepOptions?
function cumr.let_sleep(tag, options) end

---Waits for the device, copies the memory to the host, and returns when the device has it back. The
---buffers keep their addresses, but until `wake` they can only be closed. It raises during a
---capture.
---@param options cumr.SleepOptions?
---@return integer? bytes # The physical memory that went to sleep.
---@return cumr.LeftAwake|string|nil left # What stayed awake, if anything did. After a failure it is the message.
---@return "out_of_memory"|"io"|nil code
function cumr.MemoryResource:sleep(options) end

---Puts physical memory back under the sleeping buffers, and restores their contents. It asks for
---room as an allocation does. It wakes all of them, or none if it fails.
---@param options cumr.WakeOptions?
---@return integer? bytes # The physical memory that woke.
---@return string? message
---@return cumr.Failure|"io"|nil code
function cumr.MemoryResource:wake(options) end

---Lists the tags that have pages of their own in a cache, the least recently used first.
---@return cumr.Sleeper[]
function cumr.MemoryResource:sleepers() end

---Calls a function, and keeps a tag from falling asleep until that returns. It wakes nothing.
---@param tag string
---@param action function
---@param ... any
---@return any ...
function cumr.stay_awake(tag, action, ...) end

---Says where the process keeps the contents of sleeping memory. What is not given gets its default.
---@param options cumr.HostCopiesOptions?
function cumr.configure_host_copies(options) end

---Reports what those contents take of the host.
---@return cumr.HostCopiesUsage
function cumr.host_copies_usage() end

---The options of `let_sleep`.
---@class cumr.LetSleepOptions
---@field discard boolean? # The tag's contents are never saved.
---@field from_outside boolean? # The commands `cumr sleep` and `cumr wake` may move it.

---The options of `sleep`.
---@class cumr.SleepOptions
---@field tag string? # Only the buffers with this tag, or with one beneath it, go to sleep.
---@field discard boolean? # Makes no copy on the host, so the contents are undefined after waking.

---The options of `wake`.
---@class cumr.WakeOptions
---@field tag string? # Only the buffers with this tag, or with one beneath it, wake.
---@field instead_of string? # A tag that goes to sleep at the same time.

---The memory that `sleep` was asked to give back, and could not.
---@class cumr.LeftAwake
---@field bytes integer # The total, which the other fields split by cause.
---@field exported integer # It was exported, so another process may be using it.
---@field imported integer # It was imported from another process.
---@field other_tags integer # It lies in memory that also serves tags which this sleep does not cover.
---@field in_use integer # Its tag is being kept awake.

---A tag that has pages of its own in a cache.
---@class cumr.Sleeper
---@field tag string # The tag, which has those beneath it.
---@field bytes integer # The physical memory that it has, or needs to wake.
---@field is_asleep boolean # Whether it is asleep.
---@field is_in_use boolean # Whether it is being kept awake, or has only shared pages.
---@field idle_seconds number # The time since it last allocated, or was asked to wake.

---The options of `configure_host_copies`.
---@class cumr.HostCopiesOptions
---@field free_at_wake boolean? # Frees pinned memory at each wake. By default it is kept for the next sleep.
---@field pinned_limit cumr.Size? # The most memory to pin, by default half of the host's.
---@field directory string? # A folder in which a file takes the rest. By default ordinary memory does.

---What the contents of sleeping memory take of the host.
---@class cumr.HostCopiesUsage
---@field pinned_bytes integer # Pinned memory, including what is kept for the next sleep.
---@field ordinary_bytes integer # Memory that is not pinned.
---@field file_bytes integer # Space in files.

-- ## Adaptors
--
-- An adaptor passes requests on to another resource, called its upstream, and adds something on the
-- way. Adaptors can be stacked at most 128 deep. See docs/adaptors.md.

---An adaptor that adds nothing: it only adopts what its upstream allocates. Subclass it to write an
---adaptor in Lua. See docs/policy.md#subclassing.
---@class cumr.Adaptor: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that it allocates from.
cumr.Adaptor = {}

---It has no options, so a table must be empty.
---@param upstream cumr.MemoryResource
---@param options {}?
function cumr.Adaptor:init(upstream, options) end

---Limits the bytes that are allocated through it, in total and by tag. A request must fit the limit
---of its own tag, of each tag above that, and of the total. Otherwise it fails with "refused".
---@class cumr.Quota: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that it allocates from.
cumr.Quota = {}

---Without options, it has no limits until `set_limit` is called.
---@param upstream cumr.MemoryResource
---@param options cumr.QuotaOptions?
function cumr.Quota:init(upstream, options) end

---Changes a limit. One below the current use frees nothing, but refuses every request until enough
---has been released.
---@param limit cumr.Limit? # nil lifts the limit.
---@param tag string? # By default the limit is that of the total.
function cumr.Quota:set_limit(limit, tag) end

---Reports how much is in use, and how much room is left before a request is refused.
---@param tag string? # By default the figures are those of the total.
---@return cumr.QuotaUsage
function cumr.Quota:usage(tag) end

---Lists the limits in bytes by tag. That of the total is under the key "".
---@return table<string, integer> limits
function cumr.Quota:limits() end

---The options of a Quota.
---@class cumr.QuotaOptions
---@field limit cumr.Limit? # The limit of the total.
---@field tags table<string, cumr.Limit>? # A limit for each of these tags.

---How much of a Quota one tag, or the total, has used.
---@class cumr.QuotaUsage
---@field used_bytes integer # What is allocated now, including the tags beneath it.
---@field limit integer? # Its own limit, if it has one.
---@field available_bytes integer? # The largest request that all limits allow, or nil if none applies.
---@field sleeping_bytes integer # What is asleep, which `used_bytes` and the limits leave out.

---Counts the bytes that are allocated through it, in total, by tag and by size.
---@class cumr.Stats: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that it allocates from.
cumr.Stats = {}

---It starts from zero, and does not count what its upstream has already handed out.
---@param upstream cumr.MemoryResource
---@param options cumr.StatsOptions?
function cumr.Stats:init(upstream, options) end

---Copies the current figures into a new table.
---@return cumr.Snapshot
function cumr.Stats:snapshot() end

---Lowers every peak to the current figure, so that the next phase of a job can be measured alone.
function cumr.Stats:reset_peaks() end

---Lists the live allocations and where they were made, oldest first. It raises without the option
---`track_live`.
---@return cumr.LiveAllocation[]
function cumr.Stats:live_allocations() end

---The options of a Stats.
---@class cumr.StatsOptions
---@field track_live boolean? # Remembers where each live allocation was made, which costs some microseconds each.

---The figures of a group of allocations, at the sizes that were requested.
---@class cumr.Figures
---@field current_bytes integer # The bytes that are allocated now.
---@field peak_bytes integer # The most that `current_bytes` has been since the peaks were last reset.
---@field total_bytes integer # The bytes of all allocations ever made.
---@field current_count integer # The number of live allocations.
---@field total_count integer # The number of all allocations ever made.
---@field sleeping_bytes integer? # The part of `current_bytes` that is asleep. A size class has none.

---The figures of all allocations, with those of each tag and size class.
---@class cumr.Snapshot: cumr.Figures
---@field by_tag table<string, cumr.Figures> # A tag's figures include those of the tags beneath it.
---@field by_size cumr.SizeClass[] # The size classes, smallest first.

---The figures of the allocations whose sizes round up to one power of two.
---@class cumr.SizeClass: cumr.Figures
---@field max_size integer # That power of two.

---An allocation that has not been released, and where it was made.
---@class cumr.LiveAllocation
---@field ptr integer # The address that the caller got.
---@field size integer # The bytes that were requested.
---@field tag string? # Its tag, if it has one.
---@field where string # The lines of Lua and the frames of C that made it, innermost first.

---Fails chosen allocations with "out_of_memory", to test how a program handles that.
---@class cumr.Faults: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that it allocates from.
cumr.Faults = {}

---Without options, it fails nothing and only counts the requests.
---@param upstream cumr.MemoryResource
---@param options cumr.FaultsOptions?
function cumr.Faults:init(upstream, options) end

---Replaces all the options, and starts counting from zero again.
---@param options cumr.FaultsOptions?
function cumr.Faults:configure(options) end

---Reports what it has seen since it was made or last configured. Count a job's candidates first,
---and you can then fail each of them in turn with `nth`.
---@return cumr.FaultsCounts
function cumr.Faults:counts() end

---The first three fields say which requests are candidates, by default all of them. `nth` or
---`chance`, one of which is required, says which candidates fail.
---@class cumr.FaultsOptions
---@field min_size cumr.Size? # Smaller requests are not candidates.
---@field max_size cumr.Size? # Larger requests are not candidates.
---@field tag string? # Only requests with this tag, or with one beneath it, are candidates.
---@field nth integer? # This candidate fails, counted from 1.
---@field chance number? # The probability that each candidate fails. At 0 they are only counted, and at 1 all fail.
---@field seed integer? # The same seed makes the same candidates fail. It needs a chance above 0.
---@field persist boolean? # All candidates after the first failure fail too.

---The result of `counts`.
---@class cumr.FaultsCounts
---@field candidates integer # The requests that matched the sizes and the tag.
---@field injected integer # Those of them that it made fail.

---Logs the allocations and releases that pass through it. It remembers the most recent events in a
---ring in memory, and can also write all of them to a file in RMM's CSV format.
---@class cumr.Trace: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that it allocates from.
cumr.Trace = {}

---Without a `path`, it only fills its ring.
---@param upstream cumr.MemoryResource
---@param options cumr.TraceOptions?
function cumr.Trace:init(upstream, options) end

---Writes the buffered rows to the log now. It fails if any row has ever been lost.
---@return true?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Trace:flush() end

---Writes the events in the ring to a file.
---@param path string? # By default they go to stderr.
---@return true?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Trace:dump(path) end

---Copies the events in the ring, oldest first.
---@return cumr.TraceEvent[]
function cumr.Trace:events() end

---The options of a Trace. In a path, `{pid}`, `{rank}` and `{device}` stand for those numbers.
---@class cumr.TraceOptions
---@field path string? # The log file. Each process and each device needs its own.
---@field ring integer? # How many events the ring remembers, by default 1024.
---@field dump_path string? # A file that the ring is written to whenever an allocation fails.
---@field stacks boolean? # Whether each request's call stack is recorded.

---One event from the ring, which is also one row of the log.
---@class cumr.TraceEvent
---@field action "allocate"|"free"|"allocate failure" # What happened.
---@field thread integer # A number that cumr gives each thread, and never reuses.
---@field microseconds integer # When it happened, counted from the Unix epoch.
---@field ptr integer # The address of the allocation.
---@field size integer # The bytes that were requested, also in a release.
---@field stream integer # The stream's handle, which is 0 for the default stream.
---@field tag string? # The allocation's tag, if it has one.
---@field stack string? # The request's frames from the innermost out, with " | " between them.

---From now on, a request that fails for lack of memory or by a refusal writes a report of that
---moment to the file. It needs no Trace, and holds for the whole process. See docs/failures.md.
---@param path string? # It may have `{pid}`, `{rank}` and `{device}`. Nil ends the reports.
function cumr.report_failures(path) end

-- ## Routing and watching
--
-- With these adaptors the script decides and C applies, so most requests never enter Lua.

---Sends each request to the resource that its method `route` chooses, and remembers the choice. See
---docs/routing.md.
---@class cumr.Router: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that serves what `route` sends nowhere else.
---@field route cumr.Route? # Define this to choose a resource.
cumr.Router = {}

---The Router has the device and the kind of memory of its upstream.
---@param upstream cumr.MemoryResource
function cumr.Router:init(upstream) end

---Drops all routes, so that `route` is asked again. Live blocks stay where they are.
function cumr.Router:forget() end

---The sum of the usage of all caches behind it.
---@return cumr.CacheUsage
function cumr.Router:usage() end

---Returns the resource that serves the request, nothing or `false` for the upstream, or `nil` and a
---message to refuse.
---@alias cumr.Route fun(self: cumr.Router, request: cumr.Request): cumr.MemoryResource|false|nil, string?

---What `route` decides about. The decision is reused for every request that agrees in what was read.
---@class cumr.Request
---@field tag string? # The tag that the allocation will have.
---@field is_capturing boolean # Whether its stream is being captured into a graph.
---@field stream cumr.Stream? # Its stream, or nil for a resource with no device.
---@field size integer # Its size. Reading this limits the decision to that very size.
---@field is_at_least fun(self: cumr.Request, size: cumr.Size): boolean # Whether it is that large. The decision covers all sizes on the same side.

---Tells its method `on_events` of every allocation, release and failure, in batches. See
---docs/watching.md.
---@class cumr.Watcher: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that it allocates from.
---@field on_events cumr.OnEvents? # Define this to get the events.
cumr.Watcher = {}

---It takes no options.
---@param upstream cumr.MemoryResource
function cumr.Watcher:init(upstream) end

---Gets one batch, which it reads with `for action, size, ptr, tag, stream in events do`.
---@alias cumr.OnEvents fun(self: cumr.Watcher, events: cumr.Events)

---An iterator, which is empty once `on_events` has returned. `stream` is the stream's handle.
---@alias cumr.Events fun(): "allocate"|"free"|"allocate failure"|nil, integer, integer, string?, integer

---Calls its method `on_level` when live or reserved bytes cross a level. See docs/watching.md#levels.
---@class cumr.Levels: cumr.MemoryResource
---@field upstream cumr.MemoryResource # The resource that it allocates from.
---@field on_level cumr.OnLevel? # Define this to hear of each crossing.
cumr.Levels = {}

---It begins with no levels.
---@param upstream cumr.MemoryResource
function cumr.Levels:init(upstream) end

---Adds a level, or moves the one that has this name.
---@param name string
---@param level cumr.Level? # With nil, the level is removed.
function cumr.Levels:set_level(name, level) end

---A level has either `live` or `reserved`.
---@class cumr.Level
---@field live cumr.Limit? # Of the bytes that are allocated through the adaptor.
---@field tag string? # Only the live bytes of this tag count, and of those beneath it.
---@field reserved cumr.Limit? # Of the physical memory that the sources beneath it have taken.

---Runs when the bytes have risen to a level, or fallen below it again.
---@alias cumr.OnLevel fun(self: cumr.Levels, name: string, is_above: boolean, bytes: integer)

-- ## Buffers
--
-- Offsets start at 0. Where a method's stream is optional, it is by default the Buffer's own.

---A handle to memory. Closing it releases the memory to its resource, and so does the garbage
---collector. Once it is closed, only its `size` is left, and reading `ptr` raises.
---@class cumr.Buffer
---@field ptr integer # The address of the first byte.
---@field size integer # The size in bytes.
---@field memory_resource cumr.MemoryResource? # The resource that its release goes to, if there is one.
---@field is_closed boolean # Whether it has been closed or detached.
---@field device cumr.Device? # The device that the memory belongs to, or nil for plain host memory.
---@field is_device_accessible boolean # Whether kernels on that device can use the memory.
---@field is_host_accessible boolean # Whether the CPU can use the memory.
---@field is_managed boolean # Whether it is CUDA managed memory.
---@field tag string? # The tag of the allocation that it covers or is a part of.
---@field is_asleep boolean # Whether a `sleep` has taken its memory away. It can then only be closed.
cumr.Buffer = {}

---Wraps an existing pointer in a Buffer. With the option `mr`, the Buffer owns the pointer, and its
---release goes through `mr:deallocate`. With `owner`, it keeps that object alive. With neither, it
---only borrows the memory.
---
---This is also how a script hands out pieces of a larger allocation, called a slab. If `mr` is
---given and the pointer lies inside memory that cumr gave out, the new block is a part of that
---slab, with or without an `owner`. The part keeps the slab alive and counted against its limits,
---it sleeps when the slab does, and the slab's release waits for the work on the part's stream.
---
---The slab may be a Buffer, a kept block or a C caller's pointer. A cache may record a C caller's
---pointer only in its own block headers, where `from_handle` does not find it, so C code must take
---a slab from a cache with `cumr_buffer_allocate`. Blocks can be nested, by `adopt` or
---`from_handle`, at most 256 deep.
---
---Without `mr`, it asks the driver where the memory is. Before any device has been used, it takes
---the memory to be the host's.
---@param ptr integer
---@param size integer
---@param options cumr.HandleOptions?
---@return cumr.Buffer
function cumr.Buffer.from_handle(ptr, size, options) end

---Releases the Buffer, as the end of a `<close>` variable does. If the resource's `deallocate`
---override raises an error, so does this. Closing twice is harmless.
---@param stream cumr.Stream? # The memory is released in the order of this stream.
function cumr.Buffer:close(stream) end

---Sets the stream that the memory is released on if the release names none, as one by the garbage
---collector does not.
---@param stream cumr.Stream
function cumr.Buffer:set_deallocation_stream(stream) end

---Tells cumr that the memory is also used on another stream. After the release, it is not reused
---until the work that was queued on that stream by then is done. See docs/lifetime.md#streams.
---@param stream cumr.Stream
function cumr.Buffer:record_stream(stream) end

---Makes a Buffer over a part of this one, without copying. The slice keeps the whole allocation
---alive, even after the whole has been closed.
---@param offset integer
---@param size integer
---@return cumr.Buffer
function cumr.Buffer:slice(offset, size) end

---Closes the Buffer without releasing its memory. The block is then kept by its resource, until
---`from_handle` hands it out again or the base `deallocate` frees it.
---@return integer ptr
---@return integer size
function cumr.Buffer:detach() end

---Queues work that fills the Buffer with a repeated value.
---@param value integer|string # A byte, or a string of 1, 2 or 4 bytes.
---@param stream cumr.Stream?
function cumr.Buffer:fill(value, stream) end

---Queues a copy of this Buffer into another, which must have the same size.
---@param destination cumr.Buffer
---@param stream cumr.Stream?
---@return cumr.Buffer destination
function cumr.Buffer:copy_to(destination, stream) end

---Queues a copy of another Buffer, which must have the same size, into this one.
---@param source cumr.Buffer
---@param stream cumr.Stream?
---@return cumr.Buffer self
function cumr.Buffer:copy_from(source, stream) end

---Copies the bytes of a string into the Buffer, and waits for the stream.
---@param text string
---@param offset integer?
---@param stream cumr.Stream?
function cumr.Buffer:write(text, offset, stream) end

---Waits for the stream, and returns the Buffer's bytes as a string, by default all of them.
---@param offset integer?
---@param length integer?
---@param stream cumr.Stream?
---@return string
function cumr.Buffer:read(offset, length, stream) end

---Queues a move of managed memory. The stream must not be capturing. See
---docs/memory.md#managed-memory.
---@param location cumr.Location
---@param stream cumr.Stream?
function cumr.Buffer:prefetch(location, stream) end

---Tells the driver how managed memory will be used. The driver applies that to whole pages, so it
---can reach a neighbouring Buffer.
---@param advice cumr.Advice
function cumr.Buffer:advise(advice) end

---Asks the driver which advice is in force for managed memory, and where it was last prefetched to.
---@return cumr.ManagedState
function cumr.Buffer:managed_state() end

---Makes a DLPack tensor over the same memory, for another framework to use. See
---docs/memory.md#dlpack.
---@param options cumr.DLPackOptions?
---@return cumr.DLPackTensor
function cumr.Buffer:to_dlpack(options) end

---Waits for the Buffer's stream, and describes the Buffer so that another process can import it. It
---raises if the memory cannot be shared. See docs/ipc.md.
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Buffer:ipc_descriptor() end

---Imports another process's memory as a Buffer of `mr`. It raises if the descriptor does not fit
---that resource. The descriptor may be closed afterwards.
---@param mr cumr.MemoryResource # A VirtualMemoryResource of the same device, or a resource that maps the exporter's pool.
---@param descriptor cumr.IPCDescriptor
---@param stream cumr.Stream?
---@return cumr.Buffer?
---@return string? message
---@return cumr.IOFailure? code
function cumr.Buffer.from_ipc_descriptor(mr, descriptor, stream) end

---The options of `from_handle`.
---@class cumr.HandleOptions
---@field mr cumr.MemoryResource? # The Buffer owns the pointer, and releases it to this resource.
---@field owner any? # An object to keep alive for as long as the Buffer.
---@field stream cumr.Stream? # The stream that the Buffer is used and released on.

---A place for managed memory: a device, the host, or one of the host's NUMA nodes.
---@alias cumr.Location cumr.Device|integer|"host"|{ numa_id: integer }

---Hints for `advise`. Whatever is left out stays as it is.
---@class cumr.Advice
---@field read_mostly boolean? # Whether each processor that reads the memory may keep a copy of it.
---@field preferred_location cumr.Location|false|nil # Where the memory should stay. `false` removes the preference.
---@field accessed_by (cumr.Device|integer|"host")[]? # The processors that it stays mapped for. This replaces the whole list.

---The result of `managed_state`. It has only what holds for all of the Buffer's pages.
---@class cumr.ManagedState
---@field read_mostly boolean # Whether each processor that reads the memory may keep a copy of it.
---@field preferred_location cumr.Location? # Where the memory should stay.
---@field last_prefetch_location cumr.Location? # Where the last prefetch asked to move it.
---@field accessed_by (cumr.Device|"host")[] # The processors that it stays mapped for.

---How `to_dlpack` presents the Buffer's bytes.
---@class cumr.DLPackOptions
---@field dtype string? # The element type, such as "float32". By default it is "uint8".
---@field shape integer[]? # The extents in row-major order, by default one dimension over the whole Buffer.
---@field stream cumr.Stream? # The stream that the consumer will use. It waits for the Buffer's stream now, and the release waits for it.

---A DLPack tensor. It keeps the memory alive until it is closed, or its consumer calls the deleter.
---@class cumr.DLPackTensor
---@field handle integer # The address of the DLManagedTensorVersioned.
---@field is_closed boolean # Whether it has been closed or detached.
cumr.DLPackTensor = {}

---Hands the tensor over to a consumer, which must then call its deleter.
---@return integer handle
function cumr.DLPackTensor:detach() end

---Calls the tensor's deleter, as the end of a `<close>` variable does.
function cumr.DLPackTensor:close() end

-- ## Devices and streams

---A GPU, from `cumr.device`. cumr works in its primary context.
---@class cumr.Device
---@field device_id integer # Its CUDA ordinal.
---@field name string # Its model name.
---@field default_stream cumr.Stream # The stream of an allocation that names none.
cumr.Device = {}

---Creates a non-blocking stream, which does not synchronize with the default stream.
---@return cumr.Stream
function cumr.Device:create_stream() end

---Blocks until the work on all the device's streams is done.
function cumr.Device:sync() end

---Lets kernels on `peer` read and write all of cumr's memory on this device, present and future. It
---cannot be undone. See docs/memory.md#peers.
---@param peer cumr.Device|integer
function cumr.Device:enable_peer_access(peer) end

---Returns the device's memory as the driver sees it, so what a cache or a pool holds is not free.
---@return integer free_bytes
---@return integer total_bytes
function cumr.Device:memory_info() end

---A CUDA stream. Two Streams compare equal with `==` when they stand for the same one.
---@class cumr.Stream
---@field handle integer # The CUstream. The driver reuses the handles of destroyed streams.
---@field id integer # A number that is never reused, so use it as the key in tables.
---@field device cumr.Device # The device that runs its work.
---@field is_closed boolean # Whether `close` has been called.
---@field is_capturing boolean # Whether its work is going into a graph now, instead of running.
---@field tag string? # What `set_tag` has set.
cumr.Stream = {}

---Sets the tag for the allocations that threads without a tag make on this stream. See
---docs/adaptors.md#tags.
---@param tag string? # nil removes it.
function cumr.Stream:set_tag(tag) end

---Blocks until the stream's work is done. It raises while the stream is capturing.
function cumr.Stream:sync() end

---Makes the work that is queued on this stream from now on wait for the work that is queued on the
---other now. It does not block the host.
---@param other cumr.Stream
function cumr.Stream:wait(other) end

---Begins a capture. Until it ends, work on the stream goes into the graph and does not run. The
---stream must be from `create_stream`.
---@return cumr.Graph
function cumr.Stream:begin_capture() end

---Drops Lua's reference, as the end of a `<close>` variable does. If a policy got this Stream with
---a block that it kept, it can still wait for the Stream and free the block on it.
function cumr.Stream:close() end

-- ## Graphs

---A CUDA graph, from a Stream's `begin_capture`. It keeps alive each Buffer that cumr fills or
---copies in it. See docs/graphs.md.
---@class cumr.Graph
---@field exec_handle integer? # The CUgraphExec, once the capture has ended. Releases do not wait for launches that you make with it.
---@field is_closed boolean # Whether `close` has been called.
cumr.Graph = {}

---Ends the capture and makes the graph ready to launch. It raises if the capture was invalidated,
---and the graph can then only be closed.
---@return cumr.Graph self
function cumr.Graph:end_capture() end

---Queues the graph's work. It fails if there is no room for the graph's own allocations.
---@param stream cumr.Stream? # By default the stream that was captured.
---@return true? launched
---@return string? message
---@return "out_of_memory"? code
function cumr.Graph:launch(stream) end

---Keeps a Buffer alive until the graph is gone, and orders its release after every launch. Call it
---for each Buffer that only kernels use in the graph, since cumr cannot see those.
---@param buffer cumr.Buffer
function cumr.Graph:keep(buffer) end

---Lets go of the graph, as the end of a `<close>` variable does. A capture that has not ended is
---abandoned.
function cumr.Graph:close() end

---Memory that a graph allocates anew at each launch. It allocates only on a stream that is
---capturing. See docs/graphs.md#graph-memory.
---@class cumr.GraphMemoryResource: cumr.MemoryResource
---@field attributes cumr.GraphAttributes # The driver's counters of graph memory.
cumr.GraphMemoryResource = {}

---It has no options, so a table must be empty.
---@param device cumr.Device|integer
---@param options {}?
function cumr.GraphMemoryResource:init(device, options) end

---The memory of all graphs on the device.
---@class cumr.GraphAttributes
---@field reserved_mem_current integer # The bytes that the driver has set aside for graphs.
---@field reserved_mem_high integer # The peak of the reserved bytes. Assign 0 to reset it.
---@field used_mem_current integer # The bytes that graphs are using.
---@field used_mem_high integer # The peak of the used bytes. Assign 0 to reset it.

-- ## Sharing between processes
--
-- One process describes a Buffer and sends the descriptor over a Unix socket, and another imports
-- it. See docs/ipc.md.

---What another process needs to reach a Buffer. The memory comes in chunks, each with a file
---descriptor that this object owns.
---@class cumr.IPCDescriptor
---@field size integer # The size of the Buffer.
---@field offset integer # Where the Buffer begins, from the start of the first chunk.
---@field fds integer[] # The file descriptor of each chunk. Do not close them.
---@field sizes integer[] # The size of each chunk.
---@field message string # Everything but the file descriptors, in the wire format.
---@field is_closed boolean # Whether `close` has been called.
cumr.IPCDescriptor = {}

---Builds a descriptor of virtual memory from the file descriptors of its chunks, which any CUDA
---program may have exported. It duplicates them, so the caller still has to close its own.
---@param fds integer[]
---@param sizes integer[]
---@param options cumr.RangeOptions?
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor.from_fds(fds, sizes, options) end

---Rebuilds a descriptor from a `message` and `fds` that came by a transport of your own. It
---duplicates the file descriptors, so the caller still has to close its own.
---@param message string
---@param fds integer[]
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor.from_message(message, fds) end

---Sends the descriptor to another process. It may be closed afterwards.
---@param socket cumr.IPCSocket|integer # A number is the file descriptor of a connected Unix stream socket.
---@param timeout number? # In seconds. By default it waits for ever.
---@return true?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor:send(socket, timeout) end

---Waits for a descriptor that another process sends. It raises if the message is malformed.
---@param socket cumr.IPCSocket|integer # A number is the file descriptor of a connected Unix stream socket.
---@param timeout number? # In seconds. By default it waits for ever.
---@return cumr.IPCDescriptor?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCDescriptor.receive(socket, timeout) end

---Closes the file descriptors, as the end of a `<close>` variable does. Imports stay valid.
function cumr.IPCDescriptor:close() end

---Says which part of the chunks is the Buffer, for `from_fds`.
---@class cumr.RangeOptions
---@field offset cumr.Size? # Where it begins, by default at the start of the first chunk.
---@field size cumr.Size? # Its size, by default up to the end of the last chunk.

---A Unix socket for sending descriptors, since Lua has no sockets of its own.
---@class cumr.IPCSocket
---@field fd integer # Its file descriptor, for use in an event loop.
---@field is_closed boolean # Whether `close` has been called.
cumr.IPCSocket = {}

---Makes a listening socket that only this user can reach. Closing it removes its file.
---@param path string
---@return cumr.IPCSocket?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCSocket.listen(path) end

---Connects to a process that listens at `path`.
---@param path string
---@param timeout number? # The seconds to wait for a listener to appear. By default it tries once.
---@return cumr.IPCSocket?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCSocket.connect(path, timeout) end

---Waits for a process to connect to this listening socket, and returns the connection.
---@param timeout number? # In seconds. By default it waits for ever.
---@return cumr.IPCSocket?
---@return string? message
---@return cumr.IOFailure? code
function cumr.IPCSocket:accept(timeout) end

---Closes the socket, as the end of a `<close>` variable does. A listener also removes its file.
function cumr.IPCSocket:close() end

---Says why an operation on a socket or a file failed. "closed" means that the peer has gone, and
---"io" is any other system error.
---@alias cumr.IOFailure "io"|"timeout"|"closed"|"out_of_memory"

-- ## The simulator

---The table `cumr.sim` controls the simulator, which stands in for the CUDA driver in tests. See
---docs/simulator.md.
---@class cumr.Simulator
cumr.sim = {}

---Changes the simulated machine. It may be called at any time.
---@param options cumr.SimulatorOptions
function cumr.sim.configure(options) end

---Holds back the work that is queued on a stream from now on, as a long kernel would.
---@param stream cumr.Stream
function cumr.sim.hold(stream) end

---Lets a stream that `hold` stopped run its work.
---@param stream cumr.Stream
function cumr.sim.resume(stream) end

---Makes the nth driver call from now fail, once.
---@param n integer # 0 cancels a failure that has not happened yet.
function cumr.sim.fail_call(n) end

---Acts as a device-side assert does: for the rest of the process, every driver call that needs a
---working device fails.
function cumr.sim.fail_device() end

---Counts the times that the host waited for a held stream which nobody resumed. A test uses it to
---show that a call does not block.
---@return integer
function cumr.sim.stalls() end

---Counts the mistakes that the simulator has reported, and that would corrupt memory silently on a
---GPU, such as a use after free.
---@return integer
function cumr.sim.violations() end

---The simulated machine. A field that is left out keeps its value.
---@class cumr.SimulatorOptions
---@field devices integer? # The number of devices, from 1 to 16, at first 1.
---@field memory cumr.Size? # The memory of each device, at first 80 GiB.

return cumr
