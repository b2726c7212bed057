rockspec_format = "3.0"
package = "cumr"
version = "0.1.0-1"

-- The archive within a source rock; see docs/install.md. luarocks make does not read it.
source = { url = "cumr-0.1.0.tar.gz" }

description = {
  summary = "GPU memory management whose policy is a Lua script",
  detailed = [[
    Scripts subclass the memory resources of a C core on the CUDA Driver API, and override allocate
    and deallocate. A built-in simulator runs them without a GPU, and cumr.busted finds leaks.
  ]],
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5" }

build = {
  type = "command",
  build_command = [[
    cmake -B build-rock -DCUMR_ROCK=ON -DCUMR_LUA_INCLUDE_DIR="$(LUA_INCDIR)" &&
    cmake --build build-rock --parallel "`nproc`"]],
  install_command = [[cmake --install build-rock --prefix "$(LIBDIR)"]],
}
