find_path(CUMR_CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)
find_library(CUMR_CMOCKA_LIBRARY cmocka REQUIRED)

function(cumr_spec target)
  cumr_internal(${target})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE cumr cumr_lua_headers ${CMAKE_DL_LIBS})
endfunction()

add_library(gate MODULE support/gate.c support/gate_module.c)
cumr_spec(gate)
set_target_properties(gate PROPERTIES PREFIX "")
target_link_options(gate PRIVATE LINKER:-z,nodelete)

# Macros through which the sweeps learn which public functions they call; see c/sweep.h.
file(STRINGS ${cumr_function_list} calls)
list(TRANSFORM calls REPLACE "^([a-z0-9_]+)@.*"
     "#define \\1(...) (sweep_note_call(\"\\1\"), \\1(__VA_ARGS__))")
list(JOIN calls "\n" calls)
file(CONFIGURE OUTPUT generated/sweep_calls.h CONTENT "${calls}\n")

# Every spec/c/*_test.c is a program; the other files there are their shared helpers.
file(GLOB helpers CONFIGURE_DEPENDS c/*.c)
file(GLOB tests CONFIGURE_DEPENDS c/*_test.c)
list(FILTER helpers EXCLUDE REGEX "_test\\.c$")
add_library(test_helpers STATIC support/gate.c support/log.c ${helpers})
cumr_spec(test_helpers)
target_include_directories(test_helpers SYSTEM PUBLIC ${CUMR_CMOCKA_INCLUDE_DIR}
                                                      ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_definitions(test_helpers PUBLIC SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                               BUILD_DIR="${PROJECT_BINARY_DIR}")

# The C under PyTorch's allocator, which otherwise only the wheel has.
file(GLOB torch_sources CONFIGURE_DEPENDS ../src/hosts/torch/*.c)
add_library(torch_layer STATIC EXCLUDE_FROM_ALL ${torch_sources} ../src/hosts/python/native/requests.c)
cumr_spec(torch_layer)

add_custom_target(threaded_tests)
add_dependencies(threaded_tests cumr-lua cumr_module gate scenes member)
foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  cumr_spec(${name})
  target_link_libraries(${name} PRIVATE test_helpers)
  if(name MATCHES thread)
    add_dependencies(threaded_tests ${name})
  endif()
  if(name MATCHES ^torch_)
    target_link_libraries(${name} PRIVATE torch_layer)
  endif()
  target_link_libraries(${name} PRIVATE cumr_plugin cumr_lua ${CUMR_LUA_LIBRARY}
                                        ${CUMR_CMOCKA_LIBRARY})
endforeach()

file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.c)
foreach(source IN LISTS benchmarks)
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} ${source} support/log.c)
  cumr_spec(bench_${name})
  target_link_libraries(bench_${name} PRIVATE cumr_plugin cumr_lua ${CUMR_LUA_LIBRARY})
endforeach()

# Every spec/fuzz/*.c is a libFuzzer program. Other builds only compile them, for the linter's sake.
option(CUMR_FUZZ "Link the fuzzers; it takes clang, and -fsanitize=fuzzer-no-link for all" OFF)
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.c)
add_custom_target(fuzzers)
foreach(source IN LISTS fuzzers)
  get_filename_component(name ${source} NAME_WE)
  if(CUMR_FUZZ)
    add_executable(fuzz_${name} ${source})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${source})
  endif()
  cumr_spec(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE cumr_replay)
  add_dependencies(fuzzers fuzz_${name})
endforeach()

# The adaptor that the guide for contributors shows has to compile.
set(guide ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${guide})
file(READ ${guide} guide_text)
if(NOT guide_text MATCHES "```c\n([^`]+)```")
  message(FATAL_ERROR "CONTRIBUTING.md has no block of C.")
endif()
file(CONFIGURE OUTPUT guide_adaptor.c CONTENT "${CMAKE_MATCH_1}" @ONLY)
add_library(guide_adaptor OBJECT ${CMAKE_CURRENT_BINARY_DIR}/guide_adaptor.c)
cumr_internal(guide_adaptor)
target_link_libraries(guide_adaptor PRIVATE cumr)

add_subdirectory(job)
add_subdirectory(group)
