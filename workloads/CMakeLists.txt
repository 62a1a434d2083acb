overlap_folder(workloads USES collectives PARTS captured models parallel)

file(GLOB data CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} family/*.json)
foreach(file ${data})
  configure_file(${file} ${PROJECT_BINARY_DIR}/share/overlap/${file} COPYONLY)
endforeach()
install(DIRECTORY family DESTINATION share/overlap)
