# How cumr's own code is compiled and linked.

include(CheckCCompilerFlag)
include(CheckIPOSupported)
check_ipo_supported(RESULT cumr_has_ipo)
check_c_compiler_flag(-fno-semantic-interposition CUMR_HAS_NO_INTERPOSITION)

function(cumr_compile target)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 11 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE
    $<$<OR:$<BOOL:${CUMR_ASSERTIONS}>,$<CONFIG:Debug>>:CUMR_ASSERTIONS=1>)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes
    $<$<BOOL:${CUMR_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  if(CUMR_SANITIZE)
    set(flags -fsanitize=${CUMR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_compile_options(${target} PRIVATE ${flags})
    target_link_options(${target} PRIVATE ${flags})
  endif()
endfunction()

# For code that includes the headers outside src/include.
function(cumr_internal target)
  cumr_compile(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/include)
  target_include_directories(${target} SYSTEM PRIVATE ${CUMR_CUDA_HEADERS}
                                                      ${PROJECT_SOURCE_DIR}/third_party)
endfunction()

function(cumr_product target)
  cumr_internal(${target})
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_compile_options(${target} PRIVATE
    -fno-plt $<$<BOOL:${CUMR_HAS_NO_INTERPOSITION}>:-fno-semantic-interposition>)
  # lua_close unloads modules while C may still hold buffers, so nothing of cumr ever unloads.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
  if(cumr_has_ipo AND NOT CUMR_SANITIZE)
    foreach(type RELEASE RELWITHDEBINFO MINSIZEREL)
      set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION_${type} ON)
    endforeach()
  endif()
endfunction()
