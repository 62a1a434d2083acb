cmake_minimum_required(VERSION 3.25)
project(overlap VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "Measures how much communication hides behind compute")

option(OVERLAP_TESTS "Build the tests and the benchmarks' peers" OFF)
option(OVERLAP_CUDA "Build the CUDA back end where the toolkit and NCCL are found" ON)
set(OVERLAP_CUDA_ARCHITECTURES "" CACHE STRING "The GPUs to compile for; empty for all that are supported")
set(OVERLAP_ONEAPI "" CACHE STRING "The folders of icpx, oneMKL and oneCCL; empty for no xpu back end")
option(OVERLAP_WERROR "Treat compiler warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Folders)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)

foreach(folder support job program collectives workloads hangs traces results backends planner profiler recording reports commands launch)
  add_subdirectory(${folder})
endforeach()

overlap_cold(overlap_reports)
overlap_cold(overlap_commands)

# All that `overlap run` needs, for launch/quickstart's first answer.
add_custom_target(run_on_cpu)
add_dependencies(run_on_cpu overlap overlap_cpu)
add_custom_target(run_on_gpu)
add_dependencies(run_on_gpu run_on_cpu)
if(TARGET overlap_cuda)
  add_dependencies(run_on_gpu overlap_cuda)
endif()

include(Packaging)

if(OVERLAP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
