# The real cuDNN, for GPUs that are only described. Only `run`, in this folder, builds these.
find_package(CUDAToolkit REQUIRED)

add_executable(cudnn_plans EXCLUDE_FROM_ALL cudnn_plans.cpp)
overlap_target(cudnn_plans)
target_include_directories(cudnn_plans SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_definitions(cudnn_plans PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB NV_CUDNN_FRONTEND_DISABLE_LOGGING)
target_link_libraries(cudnn_plans PRIVATE overlap_backends overlap_workloads test_main ${CUDNN_LIBRARY}
                                          CUDA::cudart)

# cuDNN wants every function of the driver to be there. Those that ours lacks fail, as the stub's do.
set(definition [[$2 == "T" { print "extern \"C\" __attribute__((weak)) int " $3 "() { return 34; }" }]])
add_custom_command(OUTPUT other_functions.cc
                   COMMAND ${CMAKE_NM} -D --defined-only ${CUDA_cuda_driver_LIBRARY} | awk "${definition}" > other_functions.cc
                   VERBATIM)
add_library(driver_without_gpu SHARED EXCLUDE_FROM_ALL driver_without_gpu.cpp other_functions.cc)
overlap_target(driver_without_gpu)
set_target_properties(driver_without_gpu PROPERTIES OUTPUT_NAME cuda SOVERSION 1 UNITY_BUILD OFF
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/driver-without-gpu)
