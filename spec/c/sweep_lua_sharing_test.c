/* Sweeps of IPC and DLPack in Lua. */
#include "c/sweep_lua.h"

#include <dlpack/dlpack.h>

static const sweep_variant sharers[] = {{"pool", 0, "Base:new(0, { ipc_enabled = true })"},
                                        {"VMM", 0, "cumr.VirtualMemoryResource:new(0)"},
                                        {0}};

#define SHARED_POOL "local function make() return Base:new(0, { ipc_enabled = true }) end "
#define SHARED_VIRTUAL "local function make() return cumr.VirtualMemoryResource:new(0) end "

#define EXPORTED                                                                                   \
    BUFFER                                                                                         \
    "local descriptor = buffer:ipc_descriptor()\n"                                                 \
    "local importer = mr.handle and Base:new(0, { ipc_descriptor = descriptor }) or make()\n"      \
    "local function imports(from)\n"                                                               \
    "  local imported <close> = cumr.Buffer.from_ipc_descriptor(importer, from)\n"                 \
    "  return imported:read() == buffer:read()\n"                                                  \
    "end "
#define DESCRIPTOR SHARED_VIRTUAL EXPORTED

#define PATH "local path = os.tmpname() os.remove(path) "
#define LISTENER PATH "local listener = assert(cumr.IPCSocket.listen(path)) "
#define CLIENT LISTENER "local client = assert(cumr.IPCSocket.connect(path)) "
#define TENSOR BUFFER "local tensor = buffer:to_dlpack() "

/* A consumer. */
static int delete_tensor(lua_State *L) {
    DLManagedTensorVersioned *tensor = (void *)(uintptr_t)luaL_checkinteger(L, 1);
    tensor->deleter(tensor);
    return 0;
}

static const luaL_Reg functions[] = {{"delete_tensor", delete_tensor}, {NULL, NULL}};

static void before(void) {
    lua_scene_functions = functions;
}

/* clang-format off */
static const sweep rows[] = {
    MEMBER("Buffer.ipc_descriptor", EXPORTED, "return buffer:ipc_descriptor()", "imports(result)",
           ALL, .over = sharers),
    MEMBER("Buffer.from_ipc_descriptor", EXPORTED,
           "return cumr.Buffer.from_ipc_descriptor(importer, descriptor, stream)",
           "result:read() == buffer:read() and result.memory_resource == importer "
           "and not result:close()",
           ALL, .over = sharers),
    MEMBER("DeviceMemoryResource.init", SHARED_POOL EXPORTED "importer:close()",
           "importer = Base:new(0, { ipc_descriptor = descriptor })",
           "importer.is_mapped and imports(descriptor)", ALL),

    MEMBER("IPCDescriptor.from_fds", DESCRIPTOR,
           "return cumr.IPCDescriptor.from_fds(descriptor.fds, descriptor.sizes, { size = 256 })",
           "imports(result)", HEAPS),
    MEMBER("IPCDescriptor.from_message", DESCRIPTOR,
           "return cumr.IPCDescriptor.from_message(descriptor.message, descriptor.fds)",
           "imports(result)", HEAPS),
    MEMBER("IPCDescriptor.send", DESCRIPTOR CLIENT, "descriptor:send(client, 0)",
           "imports(cumr.IPCDescriptor.receive(listener:accept(0), 0))", NONE),
    /* A failure in the middle of a message shuts the socket down, so each attempt has its own. */
    MEMBER("IPCDescriptor.receive",
           DESCRIPTOR LISTENER "local sockets = {}\n"
           "for i = 1, 2 do\n"
           "  local client <close> = cumr.IPCSocket.connect(path)\n"
           "  descriptor:send(client) sockets[i] = listener:accept(0)\n"
           "end",
           "return cumr.IPCDescriptor.receive(table.remove(sockets), 0)", "imports(result)", HEAPS),
    MEMBER("IPCDescriptor.close", DESCRIPTOR, "descriptor:close()",
           "cumr.live().ipc_descriptors == 0",
           NONE),
    MEMBER("IPCDescriptor.__close", DESCRIPTOR, "local _ <close> = descriptor",
           "descriptor.is_closed",
           NONE),
    MEMBER("IPCDescriptor.__gc", SHARED_VIRTUAL BUFFER "buffer:ipc_descriptor()",
           "collectgarbage()",
           "cumr.live().ipc_descriptors == 0 and buffer and stream", NONE),
    MEMBER("IPCDescriptor.size", DESCRIPTOR, "return descriptor.size", "result == 256", NONE),
    MEMBER("IPCDescriptor.offset", DESCRIPTOR, "return descriptor.offset", "result == 0", NONE),
    MEMBER("IPCDescriptor.fds", DESCRIPTOR, "return descriptor.fds", "#result == 1", LUA),
    MEMBER("IPCDescriptor.sizes", DESCRIPTOR, "return descriptor.sizes", "result[1] == 2 << 20",
           LUA),
    MEMBER("IPCDescriptor.message", DESCRIPTOR, "return descriptor.message", "#result > 0", LUA),
    MEMBER("IPCDescriptor.is_closed", DESCRIPTOR, "return descriptor.is_closed", "result == false",
           NONE),

    MEMBER("IPCSocket.listen", PATH, "return cumr.IPCSocket.listen(path)",
           "cumr.IPCSocket.connect(path) and result:accept(0)", HEAPS),
    MEMBER("IPCSocket.connect", LISTENER, "return cumr.IPCSocket.connect(path)",
           "result.fd > 0 and listener:accept(0) and not listener:accept(0)", HEAPS),
    MEMBER("IPCSocket.accept", CLIENT, "return listener:accept(0)", "result.fd ~= client.fd",
           HEAPS),
    MEMBER("IPCSocket.close", LISTENER, "listener:close()", "not os.remove(path)", NONE),
    MEMBER("IPCSocket.__close", LISTENER, "local _ <close> = listener", "not os.remove(path)",
           NONE),
    MEMBER("IPCSocket.__gc", PATH "assert(cumr.IPCSocket.listen(path))", "collectgarbage()",
           "not os.remove(path)", NONE),
    MEMBER("IPCSocket.fd", LISTENER, "return listener.fd", "result > 0", NONE),
    MEMBER("IPCSocket.is_closed", LISTENER, "return listener.is_closed", "result == false", NONE),

    MEMBER("Buffer.to_dlpack", BUFFER "local consumer = device:create_stream()",
           "return buffer:to_dlpack { dtype = 'int32', shape = { 8, 8 }, stream = consumer }",
           "not buffer:close() and cumr.live().allocations == 1 and result.handle", ALL),
    MEMBER("DLPackTensor.detach", TENSOR, "return tensor:detach()",
           "tensor.is_closed and not delete_tensor(result)", NONE),
    MEMBER("DLPackTensor.close", TENSOR "buffer:close()", "tensor:close()",
           "tensor.is_closed and serves(mr)", DRIVER),
    MEMBER("DLPackTensor.__close", TENSOR "buffer:close()", "local _ <close> = tensor",
           "tensor.is_closed and serves(mr)", DRIVER),
    MEMBER("DLPackTensor.__gc", BUFFER "buffer:to_dlpack() buffer:close()", "collectgarbage()",
           "stream and serves(mr)", DRIVER),
    MEMBER("DLPackTensor.handle", TENSOR, "return tensor.handle", "result > 0", NONE),
    MEMBER("DLPackTensor.is_closed", TENSOR, "return tensor.is_closed", "result == false", NONE),
};
/* clang-format on */

int main(int argc, char **argv) {
    const sweep_table table = {.rows = rows, .count = COUNT_OF(rows), .before = before};
    return sweep_main(&table, argc, argv);
}
