find_package(Boost CONFIG REQUIRED)
overlap_folder(results USES collectives PARTS logs compare health PRIVATE Boost::headers)
target_compile_definitions(overlap_results PUBLIC OVERLAP_VERSION="${PROJECT_VERSION}")
