overlap_folder(planner USES traces results workloads PARTS checkpoints costs layouts simulation)
set_source_files_properties(checkpoints/rotor.cpp PROPERTIES COMPILE_OPTIONS -O3)

file(GLOB data CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} hardware/*.json trainer/*.json)
foreach(file ${data})
  configure_file(${file} ${PROJECT_BINARY_DIR}/share/overlap/${file} COPYONLY)
endforeach()
install(DIRECTORY hardware trainer DESTINATION share/overlap)
