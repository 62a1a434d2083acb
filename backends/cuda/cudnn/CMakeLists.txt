overlap_folder(cudnn USES program PRIVATE CUDA::cudart ${CUDNN_LIBRARY})
overlap_cold(overlap_cudnn)
set_target_properties(overlap_cudnn PROPERTIES OUTPUT_NAME overlap_cudnn${CUDAToolkit_VERSION_MAJOR}
                      CXX_VISIBILITY_PRESET hidden)
target_include_directories(overlap_cudnn SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_definitions(overlap_cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB NV_CUDNN_FRONTEND_DISABLE_LOGGING)
