#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <set>

#include "tests/standins/standin.h"

namespace standin {

void violation(const std::string& what) {
  std::fprintf(stderr, "stand-in: %s\n", what.c_str());
  std::abort();
}

void log(const std::string& line) {
  if (const char* path = std::getenv("STANDIN_LOG"))
    std::ofstream(path, std::ios::app) << line + '\n';
}

int setting(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : otherwise;
}

bool fault(const std::string& name) {
  static const std::string asked = std::getenv("STANDIN_FAULT") ? std::getenv("STANDIN_FAULT") : "";
  static const int rank = setting("OMPI_COMM_WORLD_RANK", setting("RANK", 0));
  if (asked.substr(0, asked.find_first_of("@:")) != name) return false;
  const auto number_after = [](char mark, int otherwise) {
    const std::size_t at = asked.find(mark);
    return at == std::string::npos ? otherwise : std::stoi(asked.substr(at + 1));
  };
  static std::atomic<int> chances = 0;
  return number_after('@', rank) == rank && ++chances >= number_after(':', 1);
}

void load_lazily(const std::string& what) {
  static std::set<std::string> loaded;
  if (loaded.insert(what).second) require_open_gate("the first use of " + what);
}

}  // namespace standin
