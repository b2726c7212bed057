# Finds Lua 5.4, the CUDA headers, and what a replay unpacks logs with. Nothing of CUDA is linked.

find_path(CUMR_LUA_INCLUDE_DIR lua.h PATH_SUFFIXES lua5.4 lua-5.4 lua54 DOC "Lua 5.4's headers")
find_library(CUMR_LUA_LIBRARY NAMES lua5.4 lua-5.4 lua54 lua DOC "Lua 5.4's shared library")
if(NOT CUMR_LUA_INCLUDE_DIR OR NOT (CUMR_LUA_LIBRARY OR CUMR_ROCK))
  message(FATAL_ERROR "Lua 5.4 was not found. Install it (Debian: liblua5.4-dev), or set "
                      "CUMR_LUA_INCLUDE_DIR and CUMR_LUA_LIBRARY.")
endif()
add_library(cumr_lua_headers INTERFACE)
target_include_directories(cumr_lua_headers SYSTEM INTERFACE ${CUMR_LUA_INCLUDE_DIR})

if(CUMR_CLI AND NOT CUMR_ROCK)
  find_package(ZLIB)
  find_package(LibLZMA)
  if(NOT ZLIB_FOUND OR NOT LIBLZMA_FOUND)
    message(FATAL_ERROR "The commands need zlib and liblzma. Install them (Debian: zlib1g-dev and "
                        "liblzma-dev), or build only the libraries with -DCUMR_CLI=OFF.")
  endif()
endif()

function(cumr_has_cuda_headers directory result)
  set(version 0)
  if(EXISTS ${directory}/cuda.h AND EXISTS ${directory}/cudaTypedefs.h)
    file(STRINGS ${directory}/cuda.h line REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" version "${line}")
  endif()
  if(version GREATER_EQUAL 12050)
    set(${result} TRUE PARENT_SCOPE)
  else()
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Unpacks NVIDIA's runtime wheel, of which only the headers are used.
function(cumr_fetch_cuda_headers destination)
  message(STATUS "No CUDA 12.5 or later headers are installed; fetching NVIDIA's package")
  execute_process(
    COMMAND python3 -m pip download --quiet --no-deps --only-binary=:all: --dest ${destination}
            "nvidia-cuda-runtime-cu12>=12.5"
    RESULT_VARIABLE failed)
  file(GLOB wheels ${destination}/*.whl)
  if(NOT failed AND wheels)
    list(GET wheels 0 wheel)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${destination} PATTERNS "*/include/*")
    file(REMOVE ${wheels})
  endif()
endfunction()

set(CUMR_CUDA_INCLUDE_DIR "" CACHE PATH "The folder with cuda.h; by default it is searched for")
option(CUMR_FETCH_CUDA_HEADERS "Fetch NVIDIA's headers with pip if none are new enough" ON)

set(fetched ${PROJECT_BINARY_DIR}/cuda-headers)
set(fetched_include ${fetched}/nvidia/cuda_runtime/include)
if(CUMR_CUDA_INCLUDE_DIR)
  set(candidates ${CUMR_CUDA_INCLUDE_DIR})
elseif(DEFINED ENV{CUDA_HOME})
  set(candidates $ENV{CUDA_HOME}/include ${fetched_include})
else()
  set(candidates ${CUDAToolkit_ROOT}/include $ENV{CUDA_PATH}/include /usr/local/cuda/include
                 /opt/cuda/include /usr/include ${fetched_include})
endif()
foreach(cumr_cuda_headers IN LISTS candidates)
  cumr_has_cuda_headers(${cumr_cuda_headers} found)
  if(found)
    set(CUMR_CUDA_HEADERS ${cumr_cuda_headers})
    break()
  endif()
endforeach()
if(NOT found AND NOT CUMR_CUDA_INCLUDE_DIR AND CUMR_FETCH_CUDA_HEADERS)
  cumr_fetch_cuda_headers(${fetched})
  set(CUMR_CUDA_HEADERS ${fetched_include})
  cumr_has_cuda_headers(${fetched_include} found)
endif()
if(NOT found)
  message(FATAL_ERROR "cumr needs cuda.h from CUDA 12.5 or later. Set CUMR_CUDA_INCLUDE_DIR to its "
                      "folder, or install pip (Debian: python3-pip) so that it can be fetched.")
endif()
message(STATUS "CUDA headers: ${CUMR_CUDA_HEADERS}")
