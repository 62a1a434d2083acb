find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
# oneDNN's own package file asks for OpenCL on Debian, which its CPU engine does not need.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

# Without the last two, g++ vectorises neither a square root nor a choice between two values.
set(vectorised -O3 -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(parts x86)
  set_source_files_properties(x86/loops.cpp x86/arithmetic.cpp PROPERTIES COMPILE_OPTIONS "${vectorised}")
  # Nothing in it runs until the module has found AVX2.
  set_source_files_properties(x86/half_loops.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
else()
  set_source_files_properties(portable_loops.cpp PROPERTIES COMPILE_OPTIONS "${vectorised}")
endif()

overlap_folder(cpu USES backends PARTS ${parts}
               PRIVATE ${DNNL_LIBRARY} PkgConfig::OPENBLAS OpenMP::OpenMP_CXX MPI::MPI_CXX)
target_include_directories(overlap_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
