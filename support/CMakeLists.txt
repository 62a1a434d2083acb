overlap_folder(support PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
target_compile_definitions(overlap_support PRIVATE OVERLAP_LIBDIR="${OVERLAP_LIBDIR}")
