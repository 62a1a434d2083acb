overlap_folder(hangs USES support PARTS dumps)
target_compile_options(overlap_hangs PRIVATE $<$<CONFIG:Release>:-O3>)
target_compile_options(overlap_hangs PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
# Otherwise the readers' inner loops call the program's own, unoptimized, copies of inline functions.
set_target_properties(overlap_hangs PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
