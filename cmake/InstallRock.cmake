# What the rock installs. The prefix is the rock's folder of C modules, the only one whose files
# LuaRocks keeps together when it moves them into a tree, so libcumr goes there too.

# A rock holds no links, so the library's file is named as its soname.
set_target_properties(cumr PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(cumr_module PROPERTIES INSTALL_RPATH $ORIGIN/cumr)
install(TARGETS cumr LIBRARY DESTINATION cumr NAMELINK_SKIP)
install(TARGETS cumr_module DESTINATION .)
