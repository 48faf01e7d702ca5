#include "common/store/sqlite_store.h"

#include <sqlite3.h>
#include <zlib.h>

#include <sys/mman.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "common/base/printable.h"
#include "common/os/files.h"
#include "common/store/isolated_store.h"

namespace allstop {
namespace {

// SQLite's own check reads the whole file, and a start must not take longer as the history grows.
// So a store of more pages, of 4 KiB each, is checked only as far as it is read.
constexpr int64_t kMostPagesChecked = 4096;

struct Closer {
  void operator()(sqlite3* database) const { sqlite3_close_v2(database); }
  void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
};
using Database = std::unique_ptr<sqlite3, Closer>;
using Statement = std::unique_ptr<sqlite3_stmt, Closer>;

absl::Status LastError(const Database& database) {
  const int code = sqlite3_errcode(database.get());
  const bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
  return {damaged ? absl::StatusCode::kDataLoss : absl::StatusCode::kUnavailable,
          sqlite3_errmsg(database.get())};
}

absl::StatusOr<Database> Connect(const std::string& path) {
  sqlite3* opened = nullptr;
  const int code = sqlite3_open_v2(path.c_str(), &opened, SQLITE_OPEN_READWRITE, nullptr);
  Database database(opened);
  if (code != SQLITE_OK) return LastError(database);
  sqlite3_busy_timeout(opened, 2000);
  return database;
}

absl::Status Execute(const Database& database, const std::string& sql) {
  const int code = sqlite3_exec(database.get(), sql.c_str(), nullptr, nullptr, nullptr);
  return code == SQLITE_OK ? absl::OkStatus() : LastError(database);
}

absl::StatusOr<Statement> Prepare(const Database& database, const char* sql) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(database.get(), sql, -1, &statement, nullptr) != SQLITE_OK) {
    return LastError(database);
  }
  return Statement(statement);
}

std::string Column(const Statement& row, int index) {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(row.get(), index));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(row.get(), index));
}

absl::StatusOr<std::string> QueryOne(const Database& database, const char* sql) {
  ASSIGN_OR_RETURN(const Statement query, Prepare(database, sql));
  if (sqlite3_step(query.get()) != SQLITE_ROW) return LastError(database);
  return Column(query, 0);
}

absl::StatusOr<int64_t> QueryNumber(const Database& database, const char* sql) {
  ASSIGN_OR_RETURN(const std::string text, QueryOne(database, sql));
  int64_t number = 0;
  if (!absl::SimpleAtoi(text, &number)) return absl::DataLossError(Printable(text));
  return number;
}

void BindKey(sqlite3_stmt* statement, const std::string& key) {
  sqlite3_bind_text64(statement, 1, key.data(), key.size(), nullptr, SQLITE_UTF8);
}

// SQLite checks the structure of its pages, but not what the rows hold.
int64_t Checksum(const std::string& key, const std::string& value) {
  const auto add = [](uLong crc, const std::string& bytes) {
    return crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  return static_cast<int64_t>(add(add(0, key), value));
}

// Built under another name, so that a file at `path` is either complete or damaged, never new.
absl::Status Create(const std::string& path, StoreKind kind) {
  if (Exists(path + "-wal"))
    return absl::DataLossError("it is missing, but its -wal file is there");
  const std::string draft = path + ".new";
  for (const char* suffix : {"", "-journal", "-wal", "-shm"}) unlink((draft + suffix).c_str());
  RETURN_IF_ERROR(Open(draft, O_WRONLY | O_CREAT, 0600).status());
  {
    ASSIGN_OR_RETURN(const Database database, Connect(draft));
    RETURN_IF_ERROR(Execute(
        database, absl::StrCat("BEGIN; PRAGMA application_id = ", static_cast<int>(kind),
                               "; PRAGMA user_version = ", kStoreFormat,
                               "; CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL,"
                               " checksum INTEGER NOT NULL) WITHOUT ROWID; COMMIT;"
                               " PRAGMA journal_mode = WAL")));
  }
  return RenameSynced(draft, path);
}

// Returns the file's format.
absl::StatusOr<int64_t> CheckFormat(const Database& database, StoreKind kind) {
  ASSIGN_OR_RETURN(const int64_t application, QueryNumber(database, "PRAGMA application_id"));
  if (application != static_cast<int>(kind)) {
    return absl::DataLossError(absl::StrCat("it is not the store of an Allstop ",
                                            kind == StoreKind::kHead ? "head" : "agent"));
  }
  ASSIGN_OR_RETURN(const int64_t version, QueryNumber(database, "PRAGMA user_version"));
  if (version < kOldestStoreFormat || version > kStoreFormat) {
    return Refused("it has schema version ", version, " and this release reads version ",
                   kStoreFormat, "; run the newer Allstop that wrote it");
  }
  return version;
}

absl::Status CheckPages(const Database& database) {
  ASSIGN_OR_RETURN(const int64_t pages, QueryNumber(database, "PRAGMA page_count"));
  if (pages > kMostPagesChecked) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string verdict, QueryOne(database, "PRAGMA quick_check(1)"));
  return verdict == "ok" ? absl::OkStatus() : absl::DataLossError(Printable(verdict));
}

absl::Status Explain(const absl::Status& status, const std::string& path) {
  if (!absl::IsDataLoss(status)) return Annotate(status, absl::StrCat("the store ", path));
  return absl::DataLossError(absl::StrCat("the store ", path, " is damaged (", status.message(),
                                          "); it was left as it is. Restore it from a backup, or ",
                                          "move its directory away to start empty"));
}

// A child waits for the disk as it drops an inherited mapping, just as for an inherited descriptor.
void* MapForThisProcess(void* address, size_t size, int access, int flags, int fd, off_t offset) {
  void* mapping = mmap(address, size, access, flags, fd, offset);
  if (mapping != MAP_FAILED) madvise(mapping, size, MADV_DONTFORK);
  return mapping;
}

class SqliteStore : public Store {
 public:
  explicit SqliteStore(std::string path) : path_(std::move(path)) {}

  absl::Status Open(StoreKind kind) {
    if (!Exists(path_)) RETURN_IF_ERROR(Create(path_, kind));
    ASSIGN_OR_RETURN(database_, Connect(path_));
    // Closing would otherwise write to a file that has just been refused.
    sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
    ASSIGN_OR_RETURN(format_, CheckFormat(database_, kind));
    RETURN_IF_ERROR(CheckPages(database_));
    RETURN_IF_ERROR(Execute(database_, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"));
    ASSIGN_OR_RETURN(put_, Prepare(database_, "REPLACE INTO records VALUES (?, ?, ?)"));
    ASSIGN_OR_RETURN(delete_, Prepare(database_, "DELETE FROM records WHERE key = ?"));
    ASSIGN_OR_RETURN(from_,
                     Prepare(database_, "SELECT * FROM records WHERE key >= ? ORDER BY key"));
    ASSIGN_OR_RETURN(before_,
                     Prepare(database_, "SELECT * FROM records WHERE key < ? ORDER BY key DESC"));
    return absl::OkStatus();
  }

  absl::StatusOr<Page> Read(const Query& query) override {
    Page page;
    for (const KeyRange& range : query.ranges) {
      if (const absl::Status status = ReadRange(query, range, page); !status.ok()) {
        return Explain(status, path_);
      }
      if (page.resume_at) break;
    }
    return page;
  }

  absl::Status Write(const Changes& changes) override {
    const absl::Status status = [&] {
      RETURN_IF_ERROR(Execute(database_, "BEGIN IMMEDIATE"));
      for (const auto& [key, value] : changes) RETURN_IF_ERROR(Apply(key, value));
      if (format_ != kStoreFormat) {
        RETURN_IF_ERROR(Execute(database_, absl::StrCat("PRAGMA user_version = ", kStoreFormat)));
      }
      return Execute(database_, "COMMIT");
    }();
    if (sqlite3_get_autocommit(database_.get()) == 0) Execute(database_, "ROLLBACK").IgnoreError();
    if (status.ok()) {
      format_ = kStoreFormat;
      sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
    }
    return Annotate(status, path_);
  }

 private:
  // A damaged key is out of order, so it can end a range early or lead a search past a record. It
  // is then the row just before or just after what was found, so those two are checked as well.
  absl::Status ReadRange(const Query& query, const KeyRange& range, Page& page) {
    RETURN_IF_ERROR(VisitRows(before_, range.begin, [](auto&&...) { return false; }));
    return VisitRows(from_, range.begin, [&](std::string key, std::string value) {
      return key < range.end && page.Add(query, std::move(key), std::move(value));
    });
  }

  // Checks each row and passes it to `visit`, until that returns false.
  template <typename Visit>
  absl::Status VisitRows(const Statement& row, const std::string& bound, Visit visit) {
    const absl::Cleanup reset = [&] { sqlite3_reset(row.get()); };
    BindKey(row.get(), bound);
    int code = SQLITE_OK;
    while ((code = sqlite3_step(row.get())) == SQLITE_ROW) {
      std::string key = Column(row, 0);
      std::string value = Column(row, 1);
      if (Checksum(key, value) != sqlite3_column_int64(row.get(), 2)) {
        return absl::DataLossError(absl::StrCat("bad checksum for ", Quote(key)));
      }
      if (!visit(std::move(key), std::move(value))) return absl::OkStatus();
    }
    return code == SQLITE_DONE ? absl::OkStatus() : LastError(database_);
  }

  absl::Status Apply(const std::string& key, const std::optional<std::string>& value) {
    sqlite3_stmt* statement = value ? put_.get() : delete_.get();
    BindKey(statement, key);
    if (value) {
      sqlite3_bind_blob64(statement, 2, value->data(), value->size(), nullptr);
      sqlite3_bind_int64(statement, 3, Checksum(key, *value));
    }
    absl::Status status =
        sqlite3_step(statement) == SQLITE_DONE ? absl::OkStatus() : LastError(database_);
    sqlite3_reset(statement);
    return status;
  }

  std::string path_;
  Database database_;
  int64_t format_ = 0;
  Statement from_;
  Statement before_;
  Statement put_;
  Statement delete_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(const std::string& path, StoreKind kind) {
  [[maybe_unused]] static const int hooked = sqlite3_vfs_find(nullptr)->xSetSystemCall(
      sqlite3_vfs_find(nullptr), "mmap", reinterpret_cast<sqlite3_syscall_ptr>(MapForThisProcess));
  return OpenIsolated([&]() -> absl::StatusOr<std::unique_ptr<Store>> {
    auto store = std::make_unique<SqliteStore>(path);
    RETURN_IF_ERROR(Explain(store->Open(kind), path));
    return store;
  });
}

}  // namespace allstop
