# What the shared libraries export, and under which sonames and symbol versions.

set(cumr_function_list ${PROJECT_SOURCE_DIR}/api/functions.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cumr_function_list})

# A public function gets the version that the list gives it. Whatever else is visible is
# CUMR_INTERNAL, and its version names this release, so that the loader refuses a mix of releases.
function(cumr_exports target)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION}
                                               SOVERSION ${PROJECT_VERSION_MAJOR})
    set(library lib${target})
  else()
    set(library cumr.so)
  endif()

  set(nodes "")
  file(STRINGS ${cumr_function_list} lines)
  foreach(line IN LISTS lines)
    if(line MATCHES "^([a-z0-9_]+)@(CUMR_[0-9.]+) in ${library}:")
      list(APPEND nodes ${CMAKE_MATCH_2})
      string(APPEND functions_${CMAKE_MATCH_2} "    ${CMAKE_MATCH_1};\n")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES nodes)

  set(text "")
  foreach(node IN LISTS nodes)
    string(APPEND text "${node} {\n  global:\n${functions_${node}}};\n")
  endforeach()
  string(APPEND text "CUMR_PRIVATE_${PROJECT_VERSION} {\n"
                     "  global: cumr_*; luaopen_cumr*;\n  local: *;\n};\n")

  set(script ${PROJECT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${text}")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()
