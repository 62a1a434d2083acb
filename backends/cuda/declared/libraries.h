#pragma once

#include <filesystem>
#include <map>
#include <string>

/// Finds NVIDIA's libraries without the user naming a path. In order: what LD_PRELOAD or
/// LD_LIBRARY_PATH gives, the `nvidia-*` wheels beside PyTorch, and the system's. A library that is
/// loaded here by its path is the one that our module then gets by its name.
namespace overlap::cuda {

/// Loads what one of this build's modules needs, and returns that module. Throws what is missing.
std::filesystem::path load_libraries();

/// Likewise for fused attention, beside the module of this major version of CUDA.
std::filesystem::path load_attention_libraries(int major);

/// cuDNN compiles attention with the NVRTC of its own version of CUDA. It opens that by its name,
/// and so does not find one that only we have located.
void load_nvrtc(int major);

/// The files that were loaded, by the library's name.
const std::map<std::string, std::string>& loaded_libraries();

/// What to tell a user whose PyTorch has another NCCL than the one that was loaded.
std::string other_nccl_notice();

}  // namespace overlap::cuda
