#include "head/store_transfer.h"

#include <filesystem>
#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/base/printable.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/store/store_file.h"
#include "head/core/backup.h"
#include "head/core/core.h"
#include "head/etcd/etcd_store.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kPause = absl::Milliseconds(200);

void Say(const std::string& line) { std::cout << line << std::endl; }

// Outwaits the lease of a head that was killed.
absl::StatusOr<etcd::Term> TakeTheLead(etcd::Client& client) {
  etcd::Candidate candidate(client, "a backup or restore on " + HostName());
  const BootTime give_up = BootNow() + client.settings().leader_lease + absl::Seconds(2);
  for (;; absl::SleepFor(kPause)) {
    ASSIGN_OR_RETURN(const etcd::Candidate::Result result, candidate.Stand());
    if (result.won) return *result.won;
    if (BootNow() >= give_up) return Refused(result.leader, " leads; stop every head first");
  }
}

// Keeps the heads out by leading itself.
absl::Status WithEtcdStore(etcd::Client& client,
                           const std::function<absl::Status(Store&, const Records&)>& use) {
  ASSIGN_OR_RETURN(const etcd::Term term, TakeTheLead(client));
  const absl::Cleanup resign = [&] { etcd::Resign(client, term.lease).IgnoreError(); };
  const std::jthread renewer([&client, held = term](const std::stop_token& stop) mutable {
    for (; !stop.stop_requested(); absl::SleepFor(kPause)) {
      held.end = etcd::Renew(client, held).value_or(held.end);
    }
  });
  ASSIGN_OR_RETURN(const std::unique_ptr<Store> store, OpenEtcdStore(client, term));
  ASSIGN_OR_RETURN(const Records records, store->LoadWithHistory());
  return use(*store, records);
}

absl::Status WriteBackup(const std::string& path, Records records) {
  if (records.empty()) return Refused("the store is empty");
  RETURN_IF_ERROR(MarkAsBackup(records));
  RETURN_IF_ERROR(WriteStoreFile(path, records));
  Say(absl::StrCat("wrote ", Count(records.size(), "record"), " to ", path));
  return absl::OkStatus();
}

std::string NameForOldStore(const HeadConfig& config) {
  return absl::StrCat(config.state_dir, "/replaced-",
                      absl::FormatTime("%Y%m%d-%H%M%S-", absl::Now(), absl::UTCTimeZone()),
                      RandomHex(2), ".db");
}

bool HasSqliteStore(const HeadConfig& config) {
  return Exists(config.sqlite_path()) || Exists(config.sqlite_path() + "-wal");
}

// Without opening it, since it may be damaged. A head refuses a -wal file that is left alone.
absl::Status SetSqliteStoreAside(const HeadConfig& config) {
  if (!HasSqliteStore(config)) return absl::OkStatus();
  const std::string kept = NameForOldStore(config);
  for (const char* suffix : {"", "-shm", "-wal"}) {
    const std::string file = config.sqlite_path() + suffix;
    if (Exists(file)) RETURN_IF_ERROR(RenameSynced(file, kept + suffix));
  }
  Say(absl::StrCat("kept ", config.sqlite_path(), " as ", kept));
  return absl::OkStatus();
}

absl::Status Occupied(const std::string& where) {
  return Refused(where, " already has a store; with --replace, that is set aside");
}

absl::Status RestoreToSqlite(const HeadConfig& config, const Records& records, bool replace) {
  if (HasSqliteStore(config) && !replace) return Occupied(config.state_dir);
  const std::string draft = absl::StrCat(config.sqlite_path(), ".", RandomHex(4));
  RETURN_IF_ERROR(WriteStoreFile(draft, records));
  RETURN_IF_ERROR(SetSqliteStoreAside(config));
  return RenameSynced(draft, config.sqlite_path());
}

absl::Status RestoreToEtcd(const HeadConfig& config, const Records& records, bool replace) {
  const auto write = [&](Store& store, const Records& old) {
    Changes changes(records.begin(), records.end());
    if (!old.empty()) {
      if (!replace) return Occupied("etcd at " + config.etcd->prefix);
      const std::string kept = NameForOldStore(config);
      RETURN_IF_ERROR(WriteStoreFile(kept, old));
      Say("kept what etcd had as " + kept);
    }
    for (const auto& [key, value] : old) changes.try_emplace(key, std::nullopt);
    return store.Write(changes);
  };
  etcd::Client& client = etcd::Client::Start(*config.etcd);
  RETURN_IF_ERROR(WithEtcdStore(client, write));
  RETURN_IF_ERROR(etcd::ReplaceAuthority(client, config.AuthorityPins().back()));
  return SetSqliteStoreAside(config);
}

}  // namespace

absl::Status BackUp(const HeadConfig& config, const std::string& path) {
  RETURN_IF_ERROR(CheckNewStoreFile(path));
  if (config.etcd) {
    return WithEtcdStore(
        etcd::Client::Start(*config.etcd),
        [&](Store& /*store*/, const Records& records) { return WriteBackup(path, records); });
  }
  ASSIGN_OR_RETURN(Records records, ReadStoreFile(config.sqlite_path(), config.state_dir));
  return WriteBackup(path, std::move(records));
}

absl::Status Restore(const HeadConfig& config, const std::string& path, bool replace) {
  ASSIGN_OR_RETURN(Records records, ReadStoreFile(path, config.state_dir));
  if (records.empty()) return Refused(path, " has no records");
  // The head's own file has missed nothing.
  std::error_code absent;
  if (!std::filesystem::equivalent(path, config.sqlite_path(), absent)) {
    RETURN_IF_ERROR(MarkAsBackup(records));
  }
  Core core(config.settings);
  RETURN_IF_ERROR(Annotate(core.Load(records, ""), path));

  RETURN_IF_ERROR((config.etcd ? RestoreToEtcd : RestoreToSqlite)(config, records, replace));
  Say(absl::StrCat("restored ", Count(records.size(), "record"), " to ",
                   config.etcd ? "etcd at " + config.etcd->prefix : config.sqlite_path()));
  if (core.record().fencing_suspended()) {
    Say("start the head, check `allstop nodes`, and then run `allstop resume-fencing`");
  }
  return absl::OkStatus();
}

}  // namespace allstop::head
