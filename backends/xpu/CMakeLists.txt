set(where HINTS ${OVERLAP_ONEAPI} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_program(icpx icpx PATH_SUFFIXES bin ${where})

# Intel's wheels have few names without a version. An installed oneAPI may have later versions.
add_library(oneapi INTERFACE)
foreach(header sycl/sycl.hpp oneapi/mkl/blas.hpp oneapi/ccl.hpp)
  unset(folder)
  find_path(folder ${header} PATH_SUFFIXES include ${where})
  target_include_directories(oneapi SYSTEM INTERFACE ${folder})
endforeach()
foreach(names sycl "mkl_sycl_blas;libmkl_sycl_blas.so.5" "mkl_intel_ilp64;libmkl_intel_ilp64.so.2"
              "mkl_sequential;libmkl_sequential.so.2" "mkl_core;libmkl_core.so.2" libccl.so.1)
  unset(library)
  find_library(library NAMES ${names} NAMES_PER_DIR PATH_SUFFIXES lib ${where})
  # oneMKL's layers do not name each other.
  target_link_libraries(oneapi INTERFACE -Wl,--push-state,--no-as-needed ${library} -Wl,--pop-state)
endforeach()
# oneCCL's headers offer SYCL only to icpx, unless told.
target_compile_definitions(oneapi INTERFACE CCL_ENABLE_SYCL CCL_ENABLE_ZE MKL_ILP64
                                            SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
# RPATH, unlike RUNPATH, also serves Intel's libraries, which have no path to each other.
target_link_options(oneapi INTERFACE LINKER:--disable-new-dtags)

# Only device code needs icpx, which is given this build's own standard library. One image per
# kernel means that a device compiles only those that a command uses.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
cmake_path(GET libgcc PARENT_PATH gcc_folder)
set(kernels ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/liboverlap_xpu_kernels.so)
set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels/launch.cpp)
set(sycl_flags -fsycl -fsycl-device-code-split=per_kernel -fno-sycl-id-queries-fit-in-int
               -fno-sycl-instrument-device-code -fp-model=precise -O2 -fPIC
               --no-default-config --gcc-install-dir=${gcc_folder})
add_custom_command(
  OUTPUT ${kernels}
  COMMAND ${icpx} ${sycl_flags} -std=c++20 -Wall $<$<BOOL:${OVERLAP_WERROR}>:-Werror>
          -I${PROJECT_SOURCE_DIR} -MD -MF launch.d -MT ${kernels} -c ${source} -o launch.o
  COMMAND ${icpx} ${sycl_flags} -shared launch.o -Wl,-soname,liboverlap_xpu_kernels.so -o ${kernels}
  DEPENDS ${source}
  DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/launch.d
  VERBATIM)
add_custom_target(overlap_xpu_kernels DEPENDS ${kernels})
install(FILES ${kernels} DESTINATION ${OVERLAP_LIBDIR})

overlap_folder(xpu USES backends PRIVATE ${kernels} oneapi ${CMAKE_DL_LIBS})
add_dependencies(overlap_xpu overlap_xpu_kernels)
