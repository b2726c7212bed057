# The three libraries of `cumr run`. They have a folder of their own, which ldconfig does not read,
# since one has the driver's soname.

set(cumr_run_folder cumr-run)
set(run ${PROJECT_SOURCE_DIR}/src/hosts/run)

file(GLOB engine_sources CONFIGURE_DEPENDS ${run}/engine/*.c)
add_library(cumr_run MODULE ${engine_sources} src/cli/base/text.c $<TARGET_OBJECTS:cumr_core>
            $<TARGET_OBJECTS:cumr_binding> $<TARGET_OBJECTS:cumr_policy> $<TARGET_OBJECTS:cumr_instance>)
cumr_product(cumr_run)
target_link_libraries(cumr_run PRIVATE cumr_lua_headers ${CUMR_LUA_LIBRARY} ${CMAKE_DL_LIBS})
file(CONFIGURE OUTPUT cumr_run.map CONTENT "{ global: cumr_run_engine; local: *; };\n")
target_link_options(cumr_run PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/cumr_run.map)

# These two are preloaded into any program, where a sanitizer's runtime could not be.
function(cumr_preloaded target)
  set(CUMR_SANITIZE "")
  set(cumr_has_ipo FALSE)
  add_library(${target} MODULE ${ARGN})
  cumr_product(${target})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

file(GLOB preload_sources CONFIGURE_DEPENDS ${run}/preload/*.c)
cumr_preloaded(cumr_preload ${preload_sources} ${run}/program.c)
target_compile_options(cumr_preload PRIVATE -O2)

file(GLOB simulator_sources CONFIGURE_DEPENDS src/driver/sim/*.c ${run}/simulator/*.c)
cumr_preloaded(cumr_sim_driver ${simulator_sources})
target_compile_definitions(cumr_sim_driver PRIVATE SIM_AS_LIBRARY)
target_link_options(cumr_sim_driver PRIVATE LINKER:-soname,libcuda.so.1)

set(cumr_run_libraries cumr_run cumr_preload cumr_sim_driver)
set_target_properties(${cumr_run_libraries} PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${cumr_run_folder})
