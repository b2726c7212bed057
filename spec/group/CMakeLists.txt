add_executable(member member.c)
cumr_spec(member)
target_link_libraries(member PRIVATE cumr_plugin cumr_lua)
add_dependencies(member cumr_command)
