#include "backends/cuda/declared/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <optional>

#include "support/environment.h"
#include "support/files.h"
#include "support/process.h"
#include "support/text.h"

namespace overlap::cuda {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

/// The first with ncclConfig_t's limit on CTAs.
constexpr int kOldestNccl = 21700;

/// What `pattern` matches below `root`, whose own name is no pattern.
Folders matches(const fs::path& root, const std::string& pattern) {
  std::string escaped;
  for (const char c : root.string()) {
    if (std::string_view("\\*?[]{},").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  glob_t found{};
  glob((escaped + "/" + pattern).c_str(), GLOB_BRACE, nullptr, &found);
  Folders all(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return all;
}

void append(Folders& to, const Folders& more) { to.insert(to.end(), more.begin(), more.end()); }

/// Where the user's Python keeps packages. Only Python itself knows that in every setup.
Folders package_folders() {
  Folders folders{install_prefix().parent_path()};  // where our own wheel would be
  std::vector<std::string> pythons{"python3"};
  const std::string parent =
      split(read_system_file(fmt::format("/proc/{}/cmdline", getppid())), '\0')[0];
  if (fs::path(parent).filename().string().starts_with("python"))
    pythons.insert(pythons.begin(), parent);
  for (const std::string& python : pythons) {
    try {
      for (const std::string& line :
           split(output_of({python, "-c", "import sys; print(*sys.path, sep='\\n')"}), '\n')) {
        if (line.starts_with('/')) folders.emplace_back(line);
      }
    } catch (const Error&) {
      continue;  // there is none
    }
  }
  return folders;
}

const Folders& wheel_folders() {
  static const Folders all = [] {
    Folders found;
    for (const fs::path& packages : package_folders())
      append(found, matches(packages, "nvidia/*/lib"));
    return found;
  }();
  return all;
}

Folders system_folders() {
  Folders folders;
  const std::string below = "{lib64,lib,extras/CUPTI/lib64,targets/*/lib}";
  for (const char* name : {"NCCL_HOME", "CUDNN_HOME", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (!variable(name).empty()) append(folders, matches(variable(name), below));
  }
  folders.emplace_back();  // the loader's own search
  append(folders, matches("/usr/local", "cuda*/" + below));
  for (const std::string& folder : split(OVERLAP_CUDA_FOLDERS, ':')) folders.emplace_back(folder);
  return folders;
}

Folders chosen_folders() {
  Folders folders;
  for (const std::string& folder : split(variable("LD_LIBRARY_PATH"), ':')) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

std::map<std::string, std::string>& library_files() {
  static std::map<std::string, std::string> files;
  return files;
}

std::string other_versions(const std::string& name) {
  Folders folders = chosen_folders();
  append(folders, wheel_folders());
  append(folders, system_folders());
  for (const fs::path& folder : folders) {
    if (folder.empty()) continue;
    for (const fs::path& file : matches(folder, "lib" + name + ".so.*"))
      return ", only " + printable(file.string());
  }
  return {};
}

void* load_library(const std::string& name, int version, const std::string& wheel) {
  const std::string file = fmt::format("lib{}.so.{}", name, version);
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
  const auto search = [&](const Folders& folders) {
    for (auto folder = folders.begin(); handle == nullptr && folder != folders.end(); ++folder) {
      std::error_code ignored;
      if (!folder->empty() && !fs::exists(*folder / file, ignored)) continue;
      handle = dlopen((*folder / file).c_str(), RTLD_NOW);
      if (handle == nullptr && !folder->empty())
        throw bad_input("{} does not load: {}", file, printable(dlerror()));
    }
  };
  search(chosen_folders());
  if (handle == nullptr) search(wheel_folders());
  if (handle == nullptr) search(system_folders());
  if (handle == nullptr) {
    throw bad_input(
        "{} was not found{}. Activate the Python environment that has PyTorch, or pip install {}, "
        "or add its folder to LD_LIBRARY_PATH",
        file, other_versions(name), wheel);
  }
  const link_map* loaded = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, &loaded);
  library_files()[name] = loaded->l_name;
  return handle;
}

/// 0 where there is no such function, or it fails.
int version_from(void* library, const char* function) {
  int version = 0;
  void* symbol = library != nullptr ? dlsym(library, function) : nullptr;
  return symbol != nullptr && reinterpret_cast<int (*)(int*)>(symbol)(&version) == 0 ? version : 0;
}

/// The major versions of CUDA that this build has a module for, the best first: of those that the
/// driver can run, PyTorch's, then the one on the user's path, then the newest.
std::vector<int> majors() {
  std::vector<int> all;
  for (const fs::path& module : matches(library_folder(), "liboverlap_cuda[0-9][0-9].so"))
    all.push_back(std::stoi(module.stem().string().substr(std::size("liboverlap_cuda") - 1)));
  if (all.size() < 2) return all;
  const int driver = version_from(dlopen("libcuda.so.1", RTLD_NOW), "cuDriverGetVersion") / 1000;
  const auto merit = [&](int major) {
    const auto has = [&](const Folders& folders) {
      return std::any_of(folders.begin(), folders.end(), [&](const fs::path& folder) {
        std::error_code ignored;
        return fs::exists(folder / fmt::format("libcudart.so.{}", major), ignored);
      });
    };
    return std::tuple(driver == 0 || major <= driver, has(wheel_folders()), has(chosen_folders()),
                      has(system_folders()), major);
  };
  std::sort(all.begin(), all.end(), [&](int a, int b) { return merit(a) > merit(b); });
  return all;
}

}  // namespace

fs::path load_libraries() {
  const std::vector<int> built = majors();
  if (built.empty())
    throw bad_input("this build has no cuda back end, because its toolkit was not found");
  std::optional<Error> first_failure;
  for (const int major : built) {
    try {
      const std::string suffix =
          major < 13 ? fmt::format("-cu{}", major) : fmt::format("=={}.*", major);
      load_library("cudart", major, "nvidia-cuda-runtime" + suffix);
      load_library("cublasLt", major, "nvidia-cublas" + suffix);
      load_library("cupti", major, "nvidia-cuda-cupti" + suffix);
      const int nccl = version_from(load_library("nccl", 2, fmt::format("nvidia-nccl-cu{}", major)),
                                    "ncclGetVersion");
      if (nccl < kOldestNccl) {
        throw bad_input("{} is NCCL {}.{}, and 2.17 or later is needed",
                        printable(library_files()["nccl"]), nccl / (nccl < 10000 ? 1000 : 10000),
                        nccl / 100 % (nccl < 10000 ? 10 : 100));
      }
      return library_folder() / fmt::format("liboverlap_cuda{}.so", major);
    } catch (const Error& error) {
      if (!first_failure) first_failure = error;
    }
  }
  throw Error(*first_failure);
}

fs::path load_attention_libraries(int major) {
  fs::path module = library_folder() / fmt::format("liboverlap_cudnn{}.so", major);
  if (!fs::exists(module))
    throw bad_input("this build lacks them, because cuDNN 9 or its front end was not found");
  load_library("cudnn", 9, fmt::format("nvidia-cudnn-cu{}", major));
  return module;
}

void load_nvrtc(int major) {
  load_library("nvrtc", major,
               major < 13 ? fmt::format("nvidia-cuda-nvrtc-cu{}", major)
                          : fmt::format("nvidia-cuda-nvrtc=={}.*", major));
  // NVRTC in turn opens this by its name.
  for (const fs::path& builtins :
       matches(fs::path(library_files()["nvrtc"]).parent_path(),
               fmt::format("libnvrtc-builtins.so.{}.{{[0-9],[0-9][0-9]}}", major)))
    dlopen(builtins.c_str(), RTLD_NOW);
}

const std::map<std::string, std::string>& loaded_libraries() { return library_files(); }

std::string other_nccl_notice() {
  for (const fs::path& folder : wheel_folders()) {
    std::error_code ignored;
    if (!fs::exists(folder / "libnccl.so.2", ignored)) continue;
    if (fs::equivalent(folder / "libnccl.so.2", library_files()["nccl"], ignored)) return {};
    return printable(
        fmt::format("this measures {}, as LD_LIBRARY_PATH or LD_PRELOAD asks. PyTorch's wheels "
                    "bring another NCCL, in {}.",
                    library_files()["nccl"], folder.string()));
  }
  return {};
}

}  // namespace overlap::cuda
