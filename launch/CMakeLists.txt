file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp)
add_executable(overlap ${sources})
overlap_target(overlap)
target_link_libraries(overlap PRIVATE overlap_workloads overlap_profiler overlap_planner overlap_reports
                                      CLI11::CLI11)
overlap_cold(overlap)
# CLI11 is large, so the one file that includes it is compiled by itself.
set_source_files_properties(command_line.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
install(TARGETS overlap RUNTIME DESTINATION bin)
