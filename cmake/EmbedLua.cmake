# Writes the Lua files in FILES as C arrays: cmake -DOUTPUT=... -DFILES=... -P EmbedLua.cmake

set(arrays "")
set(rows "")
foreach(file IN LISTS FILES)
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND arrays "static const unsigned char ${name}_lua[] = {${bytes}};\n")
  string(APPEND rows "    {\"${name}\", ${name}_lua, sizeof ${name}_lua},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"binding/values/tables.h\"\n${arrays}"
                     "const cumr_lua_source cumr_lua_sources[] = {\n${rows}    {NULL, NULL, 0}};\n")
