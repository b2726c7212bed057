# The programs and libraries that spec/job_*spec.lua run under `cumr run`.

file(GLOB scenes CONFIGURE_DEPENDS *.c)
add_executable(scenes ${scenes})
cumr_internal(scenes)
target_include_directories(scenes PRIVATE ..)
target_link_libraries(scenes PRIVATE ${CMAKE_DL_LIBS} $<TARGET_FILE:cumr_sim_driver>)
set_target_properties(scenes PROPERTIES SKIP_BUILD_RPATH ON)
add_dependencies(scenes cumr_command)

# A sanitizer stands in front of dlsym and exec itself.
set(CUMR_SANITIZE "")
add_executable(bystander alone/bystander.c)
add_library(lookalike MODULE alone/lookalike.c)
add_library(nvml MODULE alone/nvml.c)
add_executable(static alone/static.c)
foreach(target bystander lookalike nvml static)
  cumr_compile(${target})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
target_link_options(nvml PRIVATE LINKER:-soname,libnvidia-ml.so.1)
target_link_options(static PRIVATE -static)
