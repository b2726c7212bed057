# The archive that cpack makes of the installed tree.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME cumr-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(\\.git|build|build-[^/]*)(/|$)"
                              "^${PROJECT_BINARY_DIR}/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
