#include "traces/nsight/database.h"

#include <sqlite3.h>

#include <cerrno>

#include "support/error.h"
#include "support/text.h"

namespace overlap::traces {
namespace {

/// As immutable, SQLite takes no lock and makes no file beside it.
std::string immutable_uri(const std::filesystem::path& path) {
  std::string uri = "file://";
  for (const unsigned char c : std::filesystem::absolute(path).string())
    uri += c == '/' ? "/" : fmt::format("%{:02x}", c);
  return uri + "?immutable=1";
}

}  // namespace

std::optional<std::int64_t> Database::Record::integer(int column) const {
  if (sqlite3_column_type(statement_, column) != SQLITE_INTEGER) return std::nullopt;
  return sqlite3_column_int64(statement_, column);
}

std::string_view Database::Record::text(int column) const {
  const auto* bytes = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  if (bytes == nullptr) return {};
  return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

Database::Database(const std::filesystem::path& path) : connection_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(immutable_uri(path).c_str(), &opened,
                                     SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, nullptr);
  connection_.reset(opened);
  if (status != SQLITE_OK) throw bad_input("cannot open it: {}", sqlite3_errstr(status));
  sqlite3_db_config(opened, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  sqlite3_db_config(opened, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  query("PRAGMA cell_size_check = ON", {});
  query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0",
        [&](const Record& row) { tables_.emplace(row.text(0)); });
}

void Database::for_each_row(const std::string& table, const std::vector<std::string>& columns,
                            const std::function<void(const Record&)>& take) const {
  if (!has(table)) return;
  std::set<std::string> stored;
  query(fmt::format("PRAGMA table_info({})", table),
        [&](const Record& row) { stored.emplace(row.text(1)); });
  std::vector<std::string> chosen;
  chosen.reserve(columns.size());
  for (const std::string& column : columns)
    chosen.push_back(stored.contains(column) ? fmt::format("[{}]", column) : "NULL");
  query(fmt::format("SELECT {} FROM {}", join(chosen, ", "), table), take);
}

void Database::query(const std::string& sql, const std::function<void(const Record&)>& take) const {
  sqlite3_stmt* prepared = nullptr;
  errno = 0;
  int status = sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &prepared, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
  if (status == SQLITE_OK) {
    while ((status = sqlite3_step(prepared)) == SQLITE_ROW) take(Record(prepared));
  }
  if (status == SQLITE_NOMEM) {
    // SQLite also says so, without asking for memory, where a damaged record claims gigabytes.
    if (errno == ENOMEM) throw std::bad_alloc();
    throw bad_input("corrupt SQLite file: a record has an impossible size");
  }
  if (status != SQLITE_DONE)
    throw bad_input("corrupt SQLite file: {}", sqlite3_errstr(status));  // errmsg quotes the file
}

}  // namespace overlap::traces
