# Stand-ins for NVIDIA's libraries, under their real sonames and built against their real headers.
# Tests put this folder on LD_LIBRARY_PATH. They are never installed.
find_package(CUDAToolkit REQUIRED)

function(standin name version)
  add_library(standin_${name} SHARED ${ARGN})
  overlap_target(standin_${name})
  overlap_cold(standin_${name})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins)
  target_include_directories(standin_${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
  # With the real libraries' symbol versions, a function that is missing here fails to load.
  target_link_options(standin_${name} PRIVATE LINKER:--default-symver LINKER:--no-undefined)
  if(name STREQUAL cudart)
    target_link_libraries(standin_${name} PUBLIC Threads::Threads PRIVATE overlap_program)
  else()
    target_link_libraries(standin_${name} PRIVATE standin_cudart)
  endif()
endfunction()

standin(cudart ${CUDAToolkit_VERSION_MAJOR} rules.cpp cudart_device.cpp cudart_streams.cpp cudart_kernels.cpp)
standin(cublasLt ${CUDAToolkit_VERSION_MAJOR} cublaslt.cpp)
standin(cupti ${CUDAToolkit_VERSION_MAJOR} cupti.cpp)
standin(nccl 2 nccl.cpp nccl_wire.cpp)
target_link_libraries(standin_nccl PRIVATE rt) # shm_open, before glibc 2.34
standin(nvidia-ml 1 nvml.cpp)
if(TARGET overlap_cudnn)
  standin(nvrtc ${CUDAToolkit_VERSION_MAJOR} nvrtc.cpp)
  standin(cudnn 9 cudnn.cpp)
  target_link_libraries(standin_cudnn PRIVATE ${CMAKE_DL_LIBS})
  target_include_directories(standin_cudnn SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
endif()
