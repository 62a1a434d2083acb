overlap_folder(reports USES results traces PARTS commands formats health)

# Optional, because conda-forge lacks it.
find_path(XLSXWRITER_INCLUDE_DIR xlsxwriter.h)
find_library(XLSXWRITER_LIBRARY xlsxwriter)
if(XLSXWRITER_INCLUDE_DIR AND XLSXWRITER_LIBRARY)
  target_include_directories(overlap_reports SYSTEM PRIVATE ${XLSXWRITER_INCLUDE_DIR})
  target_link_libraries(overlap_reports PRIVATE ${XLSXWRITER_LIBRARY})
  set_source_files_properties(formats/workbook.cpp PROPERTIES COMPILE_DEFINITIONS OVERLAP_XLSX)
else()
  message(STATUS "libxlsxwriter was not found: --xlsx will be refused")
endif()
