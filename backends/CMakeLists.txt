add_library(overlap_plugin_header INTERFACE)
add_library(overlap::plugin ALIAS overlap_plugin_header)
set_target_properties(overlap_plugin_header PROPERTIES EXPORT_NAME plugin)
target_include_directories(overlap_plugin_header INTERFACE
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)

overlap_folder(backends USES job program traces PARTS lowering */declared PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(overlap_backends PUBLIC overlap::plugin)
overlap_warm(overlap_backends)
target_compile_options(overlap_backends PRIVATE -fopenmp-simd)
target_compile_definitions(overlap_backends PRIVATE OVERLAP_CUDA_FOLDERS="$<TARGET_PROPERTY:CUDA_FOLDERS>")

# Each back end is loaded at run time, so a command pays only for the libraries that it uses.
add_subdirectory(cpu)
if(OVERLAP_CUDA)
  add_subdirectory(cuda)
endif()
if(OVERLAP_ONEAPI)
  add_subdirectory(xpu)
else()
  # An earlier build's would no longer match the program.
  file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liboverlap_xpu.so)
endif()
