/* Sweeps of captures and graphs in Lua. */
#include "c/sweep_lua.h"

#define CAPTURE BUFFER "local graph = stream:begin_capture() "
#define GRAPH CAPTURE "buffer:fill('b') graph:end_capture() "
#define GRAPH_MR "local graph_mr = recording(cumr.GraphMemoryResource, 'freed'):new(0) "
#define OWNED                                                                                      \
    "local view = cumr.Buffer.from_handle(buffer.ptr, 2, { owner = { buffer }, stream = stream "   \
    "}) "

/* clang-format off */
static const sweep rows[] = {
    MEMBER("Stream.begin_capture", STREAM, "return stream:begin_capture()",
           "stream.is_capturing and result:end_capture().exec_handle", ALL),
    MEMBER("Stream.is_capturing", CAPTURE, "return stream.is_capturing", "result and graph",
           DRIVER),

    /* A failed end is final, so a second attempt needs a new capture. */
    MEMBER("Graph.end_capture", CAPTURE "buffer:close()",
           "if not stream.is_capturing then graph:close() graph = stream:begin_capture() end "
           "return graph:end_capture()",
           "result.exec_handle and not stream.is_capturing", DRIVER),
    MEMBER("Graph.launch", GRAPH, "graph:launch()", "buffer:read(0, 1) == 'b'", DRIVER | HOST),
    MEMBER("Graph.keep", CAPTURE "graph:end_capture()", "graph:keep(buffer)",
           "not buffer:close() and cumr.live().allocations == 1", HOST),
    MEMBER("Graph.keep", CAPTURE "graph:end_capture() " OWNED, "graph:keep(view)",
           "view:read() == 'aa'", HEAPS),
    MEMBER("Graph.close", GRAPH "graph:launch() buffer:close()", "graph:close()",
           "graph.is_closed and serves(mr)", DRIVER, .flags = MAY_LEAK),
    MEMBER("Graph.__close", CAPTURE, "local _ <close> = graph",
           "graph.is_closed and not stream.is_capturing", DRIVER, .flags = MAY_LEAK),
    MEMBER("Graph.__gc", STREAM "stream:begin_capture()", "collectgarbage()",
           "not stream.is_capturing", DRIVER, .flags = MAY_LEAK),
    MEMBER("Graph.exec_handle", GRAPH, "return graph.exec_handle", "result > 0", NONE),
    MEMBER("Graph.is_closed", GRAPH, "return graph.is_closed", "result == false", NONE),
    MEMBER("Buffer.fill", CAPTURE OWNED, "view:fill('b')",
           "graph:end_capture():launch() and buffer:read(0, 3) == 'bba'", ALL),

    MEMBER("GraphMemoryResource.init", "", "return cumr.GraphMemoryResource:new(0)",
           "result.attributes.reserved_mem_current == 0", ALL),
    MEMBER("MemoryResource.allocate", GRAPH_MR CAPTURE, "return graph_mr:allocate(256, stream)",
           "graph:end_capture():launch() and #result:read() == 256", ALL),
    MEMBER("Buffer.close",
           GRAPH_MR CAPTURE "local node = graph_mr:allocate(256, stream) "
           "graph:end_capture():launch()",
           "node:close()", "node.is_closed and graph", DRIVER | HOST),
};
/* clang-format on */

int main(int argc, char **argv) {
    const sweep_table table = {.rows = rows, .count = COUNT_OF(rows)};
    return sweep_main(&table, argc, argv);
}
