# The native part of the wheel; pyproject.toml at the root builds it.
cmake_minimum_required(VERSION 3.21)
project(cumr_python LANGUAGES C CXX)

get_filename_component(root ../../.. ABSOLUTE)
# The package is of use without the commands, so a machine that cannot build them goes without.
find_package(ZLIB)
find_package(LibLZMA)
set(CUMR_CLI ON)
if(NOT ZLIB_FOUND OR NOT LIBLZMA_FOUND)
  set(CUMR_CLI OFF)
  message(WARNING "This wheel has neither cumr nor cumr-lua, which need zlib and liblzma (Debian: "
                  "zlib1g-dev and liblzma-dev).")
endif()
# The loader prefers LD_LIBRARY_PATH to a RUNPATH, and would mix in another cumr or Lua from there.
add_link_options(LINKER:--disable-new-dtags)
add_subdirectory(${root} cumr EXCLUDE_FROM_ALL)

file(GLOB sources CONFIGURE_DEPENDS native/*.c native/*.cpp ../torch/*.c)
add_library(cumr_python SHARED ${sources})
set_target_properties(cumr_python PROPERTIES
  C_STANDARD 11 CXX_STANDARD 17 C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
get_target_property(has_ipo cumr INTERPROCEDURAL_OPTIMIZATION_RELEASE)
set_target_properties(cumr_python PROPERTIES INTERPROCEDURAL_OPTIMIZATION_RELEASE ${has_ipo})
target_compile_definitions(cumr_python PRIVATE _GNU_SOURCE)
target_compile_options(cumr_python PRIVATE -fno-plt -fno-semantic-interposition
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion $<$<BOOL:${CUMR_WERROR}>:-Werror>)
target_include_directories(cumr_python PRIVATE ${root}/src)
get_directory_property(cuda_headers DIRECTORY ${root} DEFINITION CUMR_CUDA_HEADERS)
target_include_directories(cumr_python SYSTEM PRIVATE ${cuda_headers} ${root}/third_party)
find_package(Threads REQUIRED)
target_link_libraries(cumr_python PRIVATE cumr_plugin Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(cumr_python PRIVATE LINKER:-z,nodelete LINKER:-z,defs)

# A wheel holds no links, so each library goes in once, under its soname.
foreach(library cumr cumr_lua cumr_plugin cumr_python)
  set_target_properties(${library} PROPERTIES INSTALL_RPATH $ORIGIN)
  get_target_property(soversion ${library} SOVERSION)
  if(NOT soversion MATCHES NOTFOUND)
    set_target_properties(${library} PROPERTIES VERSION ${soversion})
  endif()
  install(TARGETS ${library} LIBRARY DESTINATION cumr/lib NAMELINK_SKIP)
endforeach()

if(CUMR_CLI)
  set_target_properties(cumr-lua cumr_command PROPERTIES
                        EXCLUDE_FROM_ALL OFF INSTALL_RPATH $ORIGIN/../lib)
  install(TARGETS cumr-lua cumr_command DESTINATION cumr/bin)
  set_target_properties(cumr_run PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS cumr_run cumr_preload cumr_sim_driver DESTINATION cumr/lib/cumr-run)
endif()

# Of the examples, the policies. Each of them says that it is one when it is run as a script.
file(GLOB examples CONFIGURE_DEPENDS ${root}/examples/*.lua)
foreach(example IN LISTS examples)
  file(STRINGS ${example} is_policy REGEX "this is a policy")
  if(is_policy)
    install(FILES ${example} DESTINATION cumr/examples)
  endif()
endforeach()

# The C++ that is compiled against the user's PyTorch, with all of cumr that it includes.
file(GLOB c10_sources CONFIGURE_DEPENDS ../torch/c10/* ../torch/allocator.h ../torch/sharing.h)
install(FILES ${c10_sources} DESTINATION cumr/torch/source)
install(FILES ${root}/src/include/cumr/device.h ${root}/src/include/cumr/status.h
        DESTINATION cumr/torch/source/cumr)

# Distributions build Lua's archive without -fPIC, so the wheel carries their shared library. An
# archive that CUMR_LUA_LIBRARY names is linked in instead.
if(NOT CUMR_LUA_LIBRARY MATCHES "\\.a$")
  file(REAL_PATH ${CUMR_LUA_LIBRARY} lua)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${lua} OUTPUT_VARIABLE headers
                  COMMAND_ERROR_IS_FATAL ANY)
  if(NOT headers MATCHES "SONAME +([^\n]+)")
    message(FATAL_ERROR "${lua} has no soname, so the wheel could not find its copy of it")
  endif()
  install(FILES ${lua} DESTINATION cumr/lib RENAME ${CMAKE_MATCH_1})
endif()
