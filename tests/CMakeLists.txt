find_package(Catch2 REQUIRED)

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC Catch2::Catch2)
target_compile_options(test_main PUBLIC -O0)

# What tests/gpu needs in a bundle.
set(in_bundle COMPONENT tests EXCLUDE_FROM_ALL)
install(PROGRAMS gpu DESTINATION tests ${in_bundle})
install(FILES ../benchmarks/common.py ../benchmarks/gpu.py ../benchmarks/gpu_job.py ../benchmarks/gpu_peer.py
              ../benchmarks/gpu_advice.py ../benchmarks/gpu_faults.py
        DESTINATION benchmarks ${in_bundle})

# One test program per source folder, from the files of the same name here.
foreach(folder support job program collectives workloads traces results backends profiler planner recording reports)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${folder}_test ${sources})
  overlap_target(${folder}_test)
  target_link_libraries(${folder}_test PRIVATE overlap_${folder} test_main)
  add_test(NAME ${folder} COMMAND ${folder}_test WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

# Compiled here only so that they keep up with the code. fuzz/run links and runs them.
add_library(fuzz_targets OBJECT fuzz/dumps.cpp fuzz/nsight.cpp fuzz/results.cpp fuzz/traces.cpp)
overlap_target(fuzz_targets)
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD OFF)
target_compile_options(fuzz_targets PRIVATE -O0)
target_link_libraries(fuzz_targets PRIVATE overlap_reports overlap_hangs)

# Plug-ins, which the tests of the command line load.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/plugins)
add_subdirectory(../examples/pairwise_all_reduce example)
overlap_target(pairwise_all_reduce)
add_library(odd_plugin MODULE plugins/odd_plugin.cpp)
overlap_target(odd_plugin)
target_link_libraries(odd_plugin PRIVATE overlap::plugin MPI::MPI_CXX)

if(TARGET overlap_cuda)
  add_subdirectory(standins)
  find_package(CUDAToolkit REQUIRED)
  add_library(nccl_plugin MODULE plugins/nccl_plugin.cpp)
  overlap_target(nccl_plugin)
  target_include_directories(nccl_plugin SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(nccl_plugin PRIVATE overlap::plugin ${NCCL_LIBRARY})
  # So that LD_LIBRARY_PATH can put the stand-in first. It is not the default of conda's linker.
  target_link_options(nccl_plugin PRIVATE LINKER:--enable-new-dtags)
endif()

target_link_libraries(backends_test PRIVATE overlap_cpu)
target_link_libraries(results_test PRIVATE overlap_commands)
target_link_libraries(reports_test PRIVATE overlap_commands)

if(TARGET overlap_xpu)
  add_library(ccl_plugin MODULE plugins/ccl_plugin.cpp)
  overlap_target(ccl_plugin)
  target_link_libraries(ccl_plugin PRIVATE overlap::plugin oneapi)
endif()

# Programs run on a device and read back. It needs ranks, so the tests of the command line start it.
file(GLOB sources CONFIGURE_DEPENDS training/*.cpp)
add_executable(training_test ${sources})
overlap_target(training_test)
target_link_libraries(training_test PRIVATE overlap_workloads overlap_profiler overlap_planner test_main)
install(TARGETS training_test RUNTIME DESTINATION tests ${in_bundle})

# The calls that reach MPI and NCCL, which it defines itself.
add_executable(calls_test calls/large_counts_test.cpp calls/mpi.cpp)
overlap_target(calls_test)
set_target_properties(calls_test PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(calls_test PRIVATE overlap_backends overlap_collectives MPI::MPI_CXX test_main)
if(TARGET overlap_cuda)
  target_sources(calls_test PRIVATE calls/nccl.cpp)
  target_include_directories(calls_test SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endif()

# The GPU's kernels on threads of the host. ThreadSanitizer cannot go with the other sanitizers.
if(NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_executable(kernels_on_threads kernels/kernels_on_threads.cpp)
  overlap_target(kernels_on_threads)
  overlap_cold(kernels_on_threads)
  target_compile_options(kernels_on_threads PRIVATE -fsanitize=thread)
  target_link_options(kernels_on_threads PRIVATE -fsanitize=thread)
  target_link_libraries(kernels_on_threads PRIVATE overlap_backends overlap_workloads)
endif()

if(TARGET overlap_cudnn)
  add_subdirectory(cudnn)
endif()
