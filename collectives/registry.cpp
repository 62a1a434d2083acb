#include "collectives/collective.h"
#include "support/text.h"

namespace overlap::collectives {

Registry<Collective>& registry() {
  static Registry<Collective> all("collective");
  return all;
}

bool add(Collective collective) {
  const std::string name = collective.name;
  return registry().add(name, std::move(collective));
}

const Collective& find(std::string_view name) {
  if (const Collective* exact = registry().find(std::string(name))) return *exact;
  if (name.find("_perf") != std::string_view::npos || name.starts_with("alltoall")) {
    if (const Collective* flat = find_nccl_tests(name)) return *flat;
  }
  return registry().at(std::string(name));
}

const Collective* find_nccl_tests(std::string_view program) {
  std::string name = lowercase(trim(program));
  name.erase(0, name.rfind('/') + 1);
  name = name.substr(0, name.find("_perf"));
  for (const std::string& known : registry().names()) {
    const Collective* collective = registry().find(known);
    if (!name.empty() && collective->nccl_tests_name == name) return collective;
  }
  return nullptr;
}

const Collective& of(op::Primitive primitive) {
  const Collective& named = *registry().find(op::name_of(primitive));
  return named.flat_form.empty() ? named : *registry().find(named.flat_form);
}

}  // namespace overlap::collectives
