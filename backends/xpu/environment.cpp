#include "backends/xpu/environment.h"

#include <dlfcn.h>
#include <link.h>
#include <mpi.h>

#include <filesystem>

#include "support/environment.h"

namespace overlap::xpu {
namespace {

namespace fs = std::filesystem;

void unless_set(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

/// Wheels put all their libraries in one folder, and have no script to say so.
void unless_set_or_absent(const char* name, const fs::path& path) {
  if (fs::exists(path)) unless_set(name, path);
}

fs::path folder_of(const char* library) {
  return fs::path(loaded_libraries().at(library)).parent_path();
}

}  // namespace

std::map<std::string, std::string> loaded_libraries() {
  std::map<std::string, std::string> files;
  const auto note = [](dl_phdr_info* loaded, std::size_t, void* found) {
    const std::string file = fs::path(loaded->dlpi_name).filename();
    for (const std::string name : {"sycl", "mkl_sycl_blas", "ccl"}) {
      if (file.starts_with("lib" + name + ".so"))
        static_cast<decltype(files)*>(found)->emplace(name, loaded->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(note, &files);
  return files;
}

void offer_cpu_device() {
  // Khronos's loader reads the first. ocl-icd, which oneDNN may have loaded, reads the second.
  for (const char* name : {"OCL_ICD_FILENAMES", "OCL_ICD_VENDORS"})
    unless_set_or_absent(name, folder_of("sycl") / "libintelocl.so");
}

std::string ccl_obstacle() {
  if (integer_variable("ZE_SERIALIZE") == 2)
    return "ZE_SERIALIZE=2 makes every launch wait, so nothing can overlap; unset it";
#ifdef OPEN_MPI
  if (variable("CCL_ATL_TRANSPORT") == "mpi")
    return "CCL_ATL_TRANSPORT=mpi needs Intel MPI or MPICH, and this build has Open MPI; unset it";
#endif
  return {};
}

void prepare_ccl_environment(const Job& job, bool on_cpu) {
  const fs::path folder = folder_of("ccl");
  unless_set("CCL_ROOT", folder.parent_path());
  unless_set_or_absent("CCL_OFI_LIBRARY_PATH", folder / "libfabric.so.1");
  if (fs::exists(folder / "libtcp-fi.so")) unless_set("FI_PROVIDER_PATH", folder);
  unless_set("CCL_ATL_TRANSPORT", "ofi");
  unless_set("CCL_PROCESS_LAUNCHER", "none");
  unless_set("CCL_LOCAL_RANK", std::to_string(job.local_rank));
  unless_set("CCL_LOCAL_SIZE", std::to_string(job.local_size));
  // Its waits would spin on the cores that are the device.
  if (on_cpu) unless_set("CCL_YIELD", "sleep");
  if (job.local_size < job.size) return;
  // One host needs no network, and may have none.
  unless_set("CCL_KVS_IFACE", "lo");
  if (is_set("FI_PROVIDER")) return;
  unless_set("FI_PROVIDER", "tcp");
  unless_set("FI_TCP_IFACE", "lo");
}

}  // namespace overlap::xpu
