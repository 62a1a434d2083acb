overlap_folder(hangs USES support PARTS dumps)
target_compile_options(overlap_hangs PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
