#include "launch/command.h"
#include "backends/loader.h"
#include "backends/plugins.h"
#include "collectives/collective.h"
#include "planner/costs/hardware.h"
#include "results/document.h"
#include "support/data_files.h"
#include "support/text.h"
#include "workloads/models/parameters.h"

namespace overlap::launch {
namespace {

class List final : public Command {
  void declare(Flags& flags) override {
    flags.texts("--plugin", "FILE.so", "Add this library's collectives", plugins_);
  }

  void set_aside(Flags& flags) override { flags.set_aside({"--unit", "--verbose"}); }

  Exit run(const Invocation& invocation) override {
    for (const std::string& plugin : plugins_) backends::load_plugin(plugin);
    Json document = results::new_document("list");
    const auto add = [&](const char* kind, const std::string& name, const std::string& summary,
                         std::optional<bool> available = {}) {
      results::add_case(document, encode(results::ListCase{kind, name, summary, available}));
    };
    for (const std::string& name : collectives::registry().names()) {
      add("collective", name, collectives::find(name).summary);
    }
    for (const workloads::Model& model : workloads::named_models()) {
      add("model", model.name,
          fmt::format("{} layers of width {}; {:.0f} million parameters", model.layers,
                      model.d_model, workloads::count_parameters(model) / 1e6));
    }
    const std::vector<std::string> family_names = shipped_names("family");
    for (std::size_t i = 0; i < family_names.size(); ++i)
      add("family", family_names[i],
          "For model_type " + join(workloads::families()[i]->types, ", "));
    add("hardware", "local", "This device, as a short calibration measures it");
    for (const std::string& name : planner::hardware_names()) {
      add("hardware", name, text_at(parse_json(planner::read_hardware(name), name), "summary"));
    }
    for (const std::string& name : backends::backend_names()) {
      const std::string obstacle = backends::obstacle_to(name);
      add("backend", name, obstacle.empty() ? "Ready" : "Cannot run here: " + obstacle,
          obstacle.empty());
    }
    document["complete"] = true;
    invocation.console.answer(document);
    return Exit::done;
  }

  std::vector<std::string> plugins_;
};

const bool kList = add_command<List>(
    "list", 99, "Show the collectives, models, families, hardware and back ends", "overlap list");

}  // namespace
}  // namespace overlap::launch
