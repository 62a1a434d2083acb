#include "support/input_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/error.h"
#include "support/text.h"

namespace overlap {
namespace {

class FileFinder {
 public:
  std::vector<InputFile> files;

  void add(const std::filesystem::path& path, bool named) {
    std::error_code error;
    std::filesystem::path identity = std::filesystem::canonical(path, error);
    if (error) identity = path;
    if (std::filesystem::is_directory(path, error)) {
      if (folders_.insert(identity).second) add_folder(path);
      return;
    }
    // A link that leads nowhere is kept, so that its reader reports it.
    if (!named && std::filesystem::is_other(path, error)) return;
    const auto [entry, added] = positions_.try_emplace(identity, files.size());
    if (added) files.push_back({path});
    files[entry->second].named |= named;
  }

 private:
  void add_folder(const std::filesystem::path& folder) {
    std::error_code error;
    std::vector<std::filesystem::path> entries;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
    }
    if (error) throw bad_input("cannot read {}: {}", printable(folder.string()), error.message());
    std::sort(entries.begin(), entries.end());
    for (const auto& entry : entries) add(entry, false);
  }

  std::set<std::filesystem::path> folders_;
  std::map<std::filesystem::path, std::size_t> positions_;
};

}  // namespace

std::vector<InputFile> find_input_files(const std::vector<std::string>& paths) {
  FileFinder finder;
  for (const std::string& path : paths) finder.add(path, true);
  return std::move(finder.files);
}

std::string some_of(const std::vector<std::string>& names, std::size_t most) {
  if (names.size() <= most) return join(names, ", ");
  return fmt::format("{} and {} more", join({names.begin(), names.begin() + most}, ", "),
                     names.size() - most);
}

}  // namespace overlap
