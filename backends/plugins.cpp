#include "backends/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>

#include "backends/loader.h"
#include "collectives/collective.h"
#include "support/text.h"

namespace overlap::backends {
namespace {

static_assert(OVERLAP_UINT64 == static_cast<int>(DType::uint64) &&
              OVERLAP_AVG == static_cast<int>(ReduceOp::avg));

/// The name becomes part of file names.
bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= 64 && std::all_of(name.begin(), name.end(), [](char c) {
    return c == '_' || std::isalnum(static_cast<unsigned char>(c)) != 0;
  });
}

/// The built-in collective, with its library call replaced by the plug-in's.
collectives::Collective adopt(const overlap_collective& entry) {
  if (!entry.name || !entry.like || !entry.backend || !entry.run) {
    throw bad_input("a collective needs its name, like, backend and run");
  }
  if (!is_plain_name(entry.name)) {
    throw bad_input("the name '{}' must be 1 to 64 letters, digits and underscores",
                    printable(entry.name));
  }
  collectives::Collective collective = collectives::find(entry.like);
  if (collective.uneven)
    throw bad_input("a plug-in cannot be like {}, since it is not told each shard's size",
                    collective.name);
  if (collective.like.empty()) collective.like = collective.name;
  collective.name = entry.name;
  collective.summary = entry.summary ? entry.summary : "A plug-in";
  collective.backend = backend_names()[choose("back end", entry.backend, backend_names())];
  collective.nccl_tests_name.clear();
  collective.build = [&entry, like = collective.build](ProgramBuilder& program,
                                                       const collectives::Message& message) {
    const std::size_t first = program.program().ops.size();
    like(program, message);
    for (Op& op : std::span(program.program().ops).subspan(first)) {
      if (!op.communication()) continue;
      op::External external{.like = *op.communication(), .name = entry.name, .entry = &entry};
      const std::int64_t bytes =
          entry.scratch_bytes ? entry.scratch_bytes(external.like.bytes(), message.ranks) : 0;
      if (bytes > 0) external.scratch = program.buffer("plug-in scratch", DType::uint8, bytes);
      op.work = std::move(external);
    }
  };
  return collective;
}

}  // namespace

void load_plugin(const std::filesystem::path& path) {
  try {
    // Absolute, or dlopen would search the library path for a bare name.
    void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw bad_input("{}", printable(dlerror()));
    void* entry = dlsym(library, "overlap_plugin_entry");
    const overlap_plugin* plugin =
        entry ? reinterpret_cast<decltype(&overlap_plugin_entry)>(entry)() : nullptr;
    if (plugin == nullptr) throw bad_input("it gives no overlap_plugin_entry()");
    if (plugin->version < 1 || plugin->version > OVERLAP_PLUGIN_VERSION) {
      throw bad_input(
          "it was built for plug-in version {}, and this program takes version {}. Rebuild it "
          "against this program's overlap/plugin.h.",
          plugin->version, OVERLAP_PLUGIN_VERSION);
    }
    if (plugin->count < 1 || !plugin->collectives) throw bad_input("it lists no collectives");
    for (int i = 0; i < plugin->count; ++i) collectives::add(adopt(plugin->collectives[i]));
  } catch (const Error& error) {
    throw bad_input("cannot load the plug-in {}: {}", printable(path.string()), error.what());
  }
}

overlap_call plugin_arguments(const CommCall& call, const Group& group) {
  return {.send = call.from,
          .receive = call.to,
          .scratch = call.scratch,
          .count = call.count,
          .element_bytes = static_cast<std::int32_t>(size_of(call.dtype)),
          .dtype = static_cast<std::int32_t>(call.dtype),
          .reduction = static_cast<std::int32_t>(call.reduction),
          .in_place = call.in_place ? 1 : 0,
          .root = call.root,
          .rank = group.rank,
          .ranks = group.size};
}

void run_plugin(const CommCall& call, const overlap_call& arguments) {
  const auto& entry = *static_cast<const overlap_collective*>(call.plugin);
  if (const char* failure = entry.run(&arguments)) {
    throw run_failure("the plug-in collective {} failed: {}", entry.name, printable(failure));
  }
}

}  // namespace overlap::backends
