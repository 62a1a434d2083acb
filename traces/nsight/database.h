#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace overlap::traces {

/// An SQLite file of unknown origin, read-only. Only plain tables are read, so that no view,
/// trigger or computed column of its own can run.
class Database {
 public:
  class Record {
   public:
    explicit Record(sqlite3_stmt* statement) : statement_(statement) {}
    /// Empty for null, and for what is no whole number.
    std::optional<std::int64_t> integer(int column) const;
    std::string_view text(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  explicit Database(const std::filesystem::path& path);

  bool has(const std::string& table) const { return tables_.contains(table); }
  /// A table that the file lacks has no rows, and a column that it lacks is null.
  void for_each_row(const std::string& table, const std::vector<std::string>& columns,
                    const std::function<void(const Record&)>& take) const;

 private:
  void query(const std::string& sql, const std::function<void(const Record&)>& take) const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::set<std::string> tables_;
};

}  // namespace overlap::traces
