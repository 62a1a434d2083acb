overlap_folder(recording USES results hangs)
overlap_cold(overlap_recording)

file(GLOB_RECURSE hooks CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} hooks/*.py)
foreach(file ${hooks})
  configure_file(${file} ${PROJECT_BINARY_DIR}/share/overlap/${file} COPYONLY)
endforeach()
install(DIRECTORY hooks DESTINATION share/overlap FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
