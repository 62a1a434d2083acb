find_package(simdjson REQUIRED)
overlap_folder(traces USES collectives PRIVATE PkgConfig::ISAL simdjson::simdjson)
# Lets the reader's small functions inline into one another inside a shared library.
target_compile_options(overlap_traces PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
# The hot loop, and the only file that pays for simdjson's header.
set_source_files_properties(event_parser.cpp PROPERTIES COMPILE_OPTIONS -O3)
