pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET GLOBAL libisal)
# Not every package of it has a CMake configuration.
find_path(UTF8CPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
overlap_folder(support PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads PRIVATE PkgConfig::ISAL)
target_compile_definitions(overlap_support PRIVATE OVERLAP_LIBDIR="${OVERLAP_LIBDIR}")
target_include_directories(overlap_support SYSTEM PRIVATE ${UTF8CPP_INCLUDE_DIR})
