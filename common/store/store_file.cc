#include "common/store/store_file.h"

#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/store/sqlite_store.h"

namespace allstop {
namespace {

// Calls `use` with the path for a store in a new directory. A store has jobs' environments, so
// nobody else may see it, even for a moment.
template <typename Use>
auto InScratch(const std::string& stem, Use use) -> decltype(use("")) {
  const std::string scratch = absl::StrCat(stem, ".", RandomHex(4), ".partial");
  RETURN_IF_ERROR(MakeDirectories(scratch, 0700));
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(scratch, ignored);
  };
  return use(scratch + "/head.db");
}

}  // namespace

absl::Status CheckNewStoreFile(const std::string& path) {
  if (Exists(path)) return Refused(path, " exists; give a new name");
  if (!Exists(DirectoryOf(path))) return Refused("there is no directory ", DirectoryOf(path));
  return absl::OkStatus();
}

absl::Status WriteStoreFile(const std::string& path, const Records& records) {
  RETURN_IF_ERROR(CheckNewStoreFile(path));
  return InScratch(path, [&](const std::string& draft) -> absl::Status {
    ASSIGN_OR_RETURN(std::unique_ptr<Store> store, OpenSqliteStore(draft, StoreKind::kHead));
    RETURN_IF_ERROR(store->Write({records.begin(), records.end()}));
    store.reset();  // That leaves all of it in the one file.
    if (Exists(draft + "-wal")) return Refused("cannot finish writing ", path);
    return RenameSynced(draft, path);
  });
}

absl::StatusOr<Records> ReadStoreFile(const std::string& path, const std::string& scratch_parent) {
  return InScratch(
      scratch_parent + "/copy", [&](const std::string& copy) -> absl::StatusOr<Records> {
        std::error_code error;
        std::filesystem::copy_file(path, copy, error);
        if (!error && Exists(path + "-wal")) {
          std::filesystem::copy_file(path + "-wal", copy + "-wal", error);
        }
        if (error) return Refused("cannot read ", path, ": ", error.message());
        const auto store = OpenSqliteStore(copy, StoreKind::kHead);
        absl::StatusOr<Records> records = store.ok() ? (*store)->LoadWithHistory() : store.status();
        if (records.ok()) return records;
        // The advice after the semicolon is for a head that starts.
        const std::string why = absl::StrReplaceAll(records.status().message(), {{copy, path}});
        return Refused(why.substr(0, why.find("; it was left")));
      });
}

}  // namespace allstop
