cmake_minimum_required(VERSION 3.18)

file(STRINGS src/include/cumr/status.h version_line REGEX "define CUMR_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(cumr VERSION ${version} LANGUAGES C
        DESCRIPTION "GPU memory management whose policy is a Lua script")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(CUMR_CLI "Build the commands cumr and cumr-lua, which need zlib and liblzma" ${is_top_level})
option(CUMR_INSTALL "Add cumr's files to what is installed" ${is_top_level})
option(CUMR_ROCK "Build only the Lua module and libcumr, and install them as LuaRocks wants" OFF)
option(CUMR_TESTS "Build the tests, examples and benchmarks" OFF)
option(CUMR_ASSERTIONS "Check the invariants at run time, as a Debug build always does" OFF)
option(CUMR_WERROR "Treat compiler warnings as errors" OFF)
set(CUMR_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND is_top_level)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

find_package(Threads REQUIRED)
include(cmake/FindDependencies.cmake)
include(cmake/Settings.cmake)
include(cmake/Exports.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     src/driver/*.c src/core/*.c src/resources/*.c src/adaptors/*.c src/control/*.c)
add_library(cumr_core OBJECT ${core_sources})
cumr_product(cumr_core)
add_library(cumr SHARED $<TARGET_OBJECTS:cumr_core>)
cumr_product(cumr)
cumr_exports(cumr)
target_include_directories(cumr PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src/include>)
target_link_libraries(cumr PRIVATE ${CMAKE_DL_LIBS})

file(GLOB lua_sources CONFIGURE_DEPENDS lua/cumr/*.lua)
add_custom_command(
  OUTPUT lua_sources.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=lua_sources.c "-DFILES=${lua_sources}"
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedLua.cmake
  DEPENDS ${lua_sources} cmake/EmbedLua.cmake
  VERBATIM)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS src/binding/*.c)
add_library(cumr_binding OBJECT ${binding_sources} lua_sources.c)
cumr_product(cumr_binding)
target_link_libraries(cumr_binding PRIVATE cumr_lua_headers)

# The module takes Lua's symbols from whichever interpreter loads it.
add_library(cumr_module MODULE $<TARGET_OBJECTS:cumr_binding>)
cumr_product(cumr_module)
cumr_exports(cumr_module)
target_link_libraries(cumr_module PRIVATE cumr)
set_target_properties(cumr_module PROPERTIES OUTPUT_NAME cumr PREFIX "")

if(CUMR_ROCK)
  include(cmake/InstallRock.cmake)
  return()
endif()

file(GLOB policy_sources CONFIGURE_DEPENDS src/policy/*.c)
add_library(cumr_policy OBJECT ${policy_sources})
cumr_product(cumr_policy)
target_link_libraries(cumr_policy PRIVATE cumr_lua_headers)
add_library(cumr_lua SHARED $<TARGET_OBJECTS:cumr_policy> $<TARGET_OBJECTS:cumr_binding>)
cumr_product(cumr_lua)
cumr_exports(cumr_lua)
target_link_libraries(cumr_lua PUBLIC cumr PRIVATE ${CUMR_LUA_LIBRARY})

add_library(cumr_instance OBJECT src/hosts/instance.c src/hosts/variables.c)
cumr_product(cumr_instance)
add_library(cumr_plugin SHARED src/hosts/plugin.c $<TARGET_OBJECTS:cumr_instance>)
cumr_product(cumr_plugin)
cumr_exports(cumr_plugin)
target_link_libraries(cumr_plugin PUBLIC cumr PRIVATE cumr_lua)

if(CUMR_CLI)
  file(GLOB replay_sources CONFIGURE_DEPENDS
       src/cli/base/*.c src/cli/log/*.c src/cli/judge/*.c src/cli/replay/*.c)
  add_library(cumr_replay OBJECT ${replay_sources})
  cumr_product(cumr_replay)
  target_link_libraries(cumr_replay PUBLIC cumr_lua cumr_lua_headers ${CUMR_LUA_LIBRARY}
                                           ZLIB::ZLIB LibLZMA::LibLZMA)
  add_executable(cumr-lua src/cli/cumr_lua.c)
  cumr_product(cumr-lua)
  target_link_libraries(cumr-lua PRIVATE cumr_replay)

  include(cmake/Run.cmake)
  file(GLOB command_sources CONFIGURE_DEPENDS src/cli/run/*.c src/cli/control/*.c src/cli/check/*.c)
  add_executable(cumr_command src/cli/cumr.c src/hosts/run/program.c ${command_sources})
  cumr_product(cumr_command)
  set_target_properties(cumr_command PROPERTIES OUTPUT_NAME cumr)
  target_link_libraries(cumr_command PRIVATE cumr_replay cumr_plugin ${CMAKE_DL_LIBS})
  add_dependencies(cumr_command ${cumr_run_libraries})
elseif(CUMR_TESTS)
  message(FATAL_ERROR "The tests run cumr-lua, so CUMR_TESTS needs CUMR_CLI.")
endif()

add_library(cumr::cumr ALIAS cumr)
add_library(cumr::lua ALIAS cumr_lua)
add_library(cumr::plugin ALIAS cumr_plugin)

if(CUMR_INSTALL)
  include(cmake/Install.cmake)
  if(is_top_level)
    include(cmake/Archive.cmake)
  endif()
endif()

if(CUMR_TESTS)
  add_subdirectory(examples)
  add_subdirectory(spec)
endif()
