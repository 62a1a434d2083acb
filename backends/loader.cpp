#include "backends/loader.h"

#include <dlfcn.h>

#include "backends/declaration.h"

namespace overlap::backends {
namespace {

std::string backend_for_hardware(Job& job) {
  for (const std::string& name : backend_names()) {
    const Declaration& backend = declarations().at(name);
    if (backend.present != nullptr && max_over_ranks(job, backend.present() ? 1 : 0) > 0)
      return name;
  }
  return "cpu";
}

}  // namespace

Registry<Declaration>& declarations() {
  static Registry<Declaration> all("back end");
  return all;
}

void* load_symbol(const std::filesystem::path& library, const char* name) {
  // Never closed: the libraries behind it keep threads.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = handle == nullptr ? nullptr : dlsym(handle, name);
  if (symbol == nullptr) throw bad_input("its libraries do not load: {}", dlerror());
  return symbol;
}

std::vector<std::string> backend_names() { return declarations().names(); }

std::string obstacle_to(const std::string& backend) {
  try {
    return declarations().at(backend).load().obstacle();
  } catch (const Error& error) {
    return error.what();
  }
}

std::unique_ptr<Device> open_device(Job& job, const std::string& backend,
                                    const DeviceOptions& options) {
  const std::string name = backend == "auto" ? backend_for_hardware(job) : backend;
  const Declaration& chosen = declarations().at(name);
  agree(job, [&] {
    const std::string obstacle = obstacle_to(name);
    if (obstacle.empty()) return;
    const bool accelerator = chosen.present != nullptr;
    throw bad_input(
        "{}the {} back end cannot run: {}.{}",
        name != backend && accelerator ? "the job has " + chosen.hardware + ", but " : "", name,
        obstacle, accelerator ? " To measure the CPU, pass --backend cpu." : "");
  });
  return chosen.load().open(job, options);
}

}  // namespace overlap::backends
