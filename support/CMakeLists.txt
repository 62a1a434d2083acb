pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET GLOBAL libisal)
overlap_folder(support PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads PRIVATE PkgConfig::ISAL)
target_compile_definitions(overlap_support PRIVATE OVERLAP_LIBDIR="${OVERLAP_LIBDIR}")
