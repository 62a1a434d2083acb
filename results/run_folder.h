#pragma once

#include <filesystem>
#include <mutex>
#include <optional>

#include "support/json.h"

namespace overlap::results {

/// A launch's folder and the Results document in it. The file on disk is always whole, and says
/// that it is incomplete until `finish`. Any thread may call it.
class RunFolder {
 public:
  using PageWriter = std::function<void(const std::filesystem::path& folder, const Json& document)>;

  /// Makes a new folder under `base`, and writes `document` there.
  RunFolder(const std::filesystem::path& base, Json document, PageWriter write_pages);

  const std::filesystem::path& path() const { return path_; }
  Json document() const;

  void add_case(Json result);
  /// Appends to one of the document's lists, such as `notices`.
  void add_to(const std::string& list, const std::string& text);
  void update(const Json& keys);
  /// Writes the document for the last time, with its verdicts and its page. With an `error` it
  /// stays incomplete.
  void finish(const std::optional<std::string>& error);
  /// For a job that is ending badly: keeps what it can, and never throws.
  void abandon(const std::string& error);

 private:
  void save();

  mutable std::mutex mutex_;
  std::filesystem::path path_;
  Json document_;
  PageWriter write_pages_;
  std::int64_t next_save_ns_ = 0;
};

}  // namespace overlap::results
