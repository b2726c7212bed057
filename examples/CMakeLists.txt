# The hosts see only the public headers, as a program outside the project would.
file(GLOB hosts CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS hosts)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  cumr_compile(${name})
  target_link_libraries(${name} PRIVATE cumr::lua cumr_lua_headers ${CUMR_LUA_LIBRARY})
endforeach()
