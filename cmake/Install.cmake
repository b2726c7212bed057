# What cmake --install puts where. Every part finds the others relative to itself, so the installed
# tree can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(CUMR_INSTALL_LUA_CMODDIR lib/lua/5.4 CACHE STRING "Where cumr.so goes, under the prefix")

function(cumr_install target directory)
  get_filename_component(absolute ${directory} ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH to_libraries ${absolute} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
  install(TARGETS ${target} ${ARGN} DESTINATION ${directory})
endfunction()

target_include_directories(cumr INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(cumr_lua PROPERTIES EXPORT_NAME lua)
set_target_properties(cumr_plugin PROPERTIES EXPORT_NAME plugin)
foreach(library cumr cumr_lua cumr_plugin)
  cumr_install(${library} ${CMAKE_INSTALL_LIBDIR} EXPORT cumr)
endforeach()
cumr_install(cumr_module ${CUMR_INSTALL_LUA_CMODDIR})
if(CUMR_CLI)
  cumr_install(cumr-lua ${CMAKE_INSTALL_BINDIR})
  cumr_install(cumr_command ${CMAKE_INSTALL_BINDIR})
  install(TARGETS ${cumr_run_libraries} DESTINATION ${CMAKE_INSTALL_LIBDIR}/${cumr_run_folder})
endif()
install(DIRECTORY src/include/cumr DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES lua/cumr/types/cumr.lua DESTINATION ${CMAKE_INSTALL_DATADIR}/cumr/types)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/cumr)
install(EXPORT cumr NAMESPACE cumr:: FILE cumr-config.cmake DESTINATION ${package_directory})
write_basic_package_version_file(cumr-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/cumr-config-version.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(package cumr cumr-lua cumr-plugin)
  configure_file(cmake/${package}.pc.in ${package}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${package}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
