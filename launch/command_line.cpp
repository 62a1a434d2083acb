#include "launch/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "reports/formats/table.h"
#include "support/text.h"

namespace overlap::launch {
namespace {

std::string overview() {
  std::vector<std::string> names = commands().names();
  std::sort(names.begin(), names.end(),
            [](auto& a, auto& b) { return commands().at(a).position < commands().at(b).position; });
  reports::Table table{{reports::left(""), reports::left("")}};
  for (const std::string& name : names)
    table.rows.push_back({"  " + name, commands().at(name).summary});
  return fmt::format(
      "overlap measures how much communication hides behind compute in distributed training.\n\n"
      "Usage: overlap COMMAND [OPTIONS]\n\n{}\n"
      "`overlap COMMAND --help` lists a command's options; --version prints the version.\n\n"
      "Example:\n  mpirun -n 2 overlap run\n",
      reports::to_terminal(table));
}

void declare_output(Flags& flags, Console& console) {
  flags.group = "Output";
  flags.toggle("--json", "Print the Results document and nothing else", console.json);
  flags.toggle("--verbose", "Print every row and detail", console.options.verbose);
  flags.add("--unit", "UNIT", "Show bandwidth in GB/s (default), GiB/s, Gbit/s or bit/s",
            [&](const std::string& text) { console.options.unit = BandwidthUnit::parse(text); });
}

void add_to_parser(CLI::App& app, const Flag& flag, bool list_all) {
  const std::string group =
      flag.rare && !list_all ? "" : flag.group;  // CLI11 hides the nameless group
  using Takes = Flag::Takes;
  if (flag.takes == Takes::nothing) {
    app.add_flag_callback(
           flag.names, [&flag] { flag.set(""); }, flag.help)
        ->group(group);
    return;
  }
  const auto set_each = [&flag](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (flag.takes != Takes::list) {
        flag.set(value);
        continue;
      }
      for (const std::string& item : split(value, ',')) flag.set(std::string(trim(item)));
    }
    return true;
  };
  CLI::Option* option = app.add_option(flag.names, CLI::callback_t(set_each), flag.help);
  option->type_name(flag.takes == Takes::list ? flag.value + ",..." : flag.value);
  const bool many = flag.takes == Takes::repeated || flag.takes == Takes::list;
  option->multi_option_policy(many ? CLI::MultiOptionPolicy::TakeAll
                                   : CLI::MultiOptionPolicy::TakeLast);
  if (flag.takes == Takes::optional) option->expected(0, 1);
  if (flag.names.starts_with('-')) {
    option->group(group);
    return;
  }
  option->required();
  if (many) option->expected(1, -1)->allow_extra_args();
}

[[noreturn]] void refuse_extra(const std::string& extra, const Flags& flags,
                               const std::string& command) {
  if (!extra.starts_with('-')) {
    throw bad_input("{} does not expect '{}'. See overlap {} --help.", command, printable(extra),
                    command);
  }
  // One letter is near to everything.
  if (extra.size() == 2)
    throw bad_input("unknown flag '{}'. See overlap {} --help.", printable(extra), command);
  std::vector<std::string> known;
  for (const Flag& flag : flags.all()) {
    if (flag.names.starts_with('-')) known.push_back(Flags::long_name(flag.names));
  }
  const std::string message = unknown_name("flag", split(extra, '=')[0], known).what();
  throw bad_input("{} See overlap {} --help.", message.substr(0, message.rfind(" Choose")),
                  command);
}

}  // namespace

std::vector<std::string> normalise_arguments(int count, const char* const* arguments) {
  std::vector<std::string> result(arguments + 1, arguments + count);
  for (std::string& argument : result) {
    if (argument == "--") break;
    if (!argument.starts_with("--")) continue;
    std::replace(argument.begin(), std::find(argument.begin(), argument.end(), '='), '_', '-');
  }
  // Through a link named like one of nccl-tests' programs.
  const std::string program = count > 0 ? std::filesystem::path(arguments[0]).filename() : "";
  if (program.ends_with("_perf") || program.ends_with("_perf_mpi"))
    result.insert(result.begin(), {"bandwidth", program});
  return result;
}

std::unique_ptr<Command> parse_command_line(Invocation& invocation) {
  const std::vector<std::string>& arguments = invocation.arguments;
  Console& console = invocation.console;
  if (arguments.empty()) throw bad_input("no command was given.\n\n{}", trim(overview()));
  if (arguments[0] == "--help" || arguments[0] == "--help-all" || arguments[0] == "-h" ||
      arguments[0] == "help") {
    console.print(overview());
    return nullptr;
  }
  if (arguments[0] == "--version") {
    console.print("overlap " OVERLAP_VERSION "\n");
    return nullptr;
  }
  const CommandEntry& entry = commands().at(arguments[0]);
  invocation.command = lowercase(arguments[0]);
  std::unique_ptr<Command> command = entry.make();
  Flags flags(console.options);
  command->declare(flags);
  declare_output(flags, console);
  command->set_aside(flags);

  CLI::App app(entry.summary, "overlap " + invocation.command);
  app.allow_extras();
  app.get_formatter()->column_width(32);
  const bool list_all = std::ranges::count(arguments, "--help-all") > 0;
  app.set_help_all_flag("--help-all", "Also list the flags that are accepted and rarely apply");
  for (const Flag& flag : flags.all()) add_to_parser(app, flag, list_all);
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend() - 1));
  } catch (const CLI::Success&) {
    console.print(fmt::format("{}\n\nExample:\n  {}\n", trim(app.help()), entry.example));
    return nullptr;
  } catch (const CLI::ParseError& error) {
    throw bad_input("{}. See overlap {} --help.", printable(error.what()), invocation.command);
  }
  for (const std::string& extra : app.remaining()) {
    if (extra != "--") refuse_extra(extra, flags, invocation.command);
  }
  return command;
}

}  // namespace overlap::launch
