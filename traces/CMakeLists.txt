find_package(simdjson REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
find_package(SQLite3 REQUIRED)
overlap_folder(traces USES collectives PARTS chrome nsight analysis replay diagnosis
               PRIVATE PkgConfig::ISAL PkgConfig::PCRE2 simdjson::simdjson SQLite::SQLite3)
# Lets the reader's small functions inline into one another inside a shared library.
target_compile_options(overlap_traces PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
# The hot loop, and the only file that pays for simdjson's header.
set_source_files_properties(chrome/event_parser.cpp PROPERTIES COMPILE_OPTIONS -O3)
