# A project outside cumr's, which takes it from the git URL in CUMR_URL or else from a prefix.
cmake_minimum_required(VERSION 3.18)
project(host LANGUAGES C)

if(CUMR_URL)
  include(FetchContent)
  FetchContent_Declare(cumr GIT_REPOSITORY ${CUMR_URL} GIT_TAG main)
  FetchContent_MakeAvailable(cumr)
else()
  find_package(cumr 0.1 REQUIRED)
endif()

add_executable(policy_host policy_host.c)
target_link_libraries(policy_host PRIVATE cumr::lua)
add_executable(plugin_host plugin_host.c)
target_link_libraries(plugin_host PRIVATE cumr::plugin)
install(TARGETS policy_host)
