#include "cli/ssh/standalone_part.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "cli/exec/standalone_keeper.h"
#include "common/model/outcome.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/system.h"
#include "common/part/far_side.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kOutcomePatience = absl::Seconds(2);
constexpr absl::Duration kLookAgain = absl::Milliseconds(5);
constexpr absl::Duration kLastProgressLife = absl::Hours(24 * 7);

wire::KeeperSetup SetupFor(const wire::JobOrigin& origin, const std::string& runtime_directory) {
  v1::JobSpec spec;
  *spec.mutable_stop_policy() = origin.stop_policy();
  *spec.mutable_no_follow() = origin.no_follow();
  wire::KeeperSetup setup = StandaloneSetup(origin.job_id(), spec, runtime_directory);
  setup.set_only_remote_commands(true);
  setup.set_remote_cgroups(true);
  setup.set_boot_id(ReadWord(kKernelBootIdFile).value_or(""));
  wire::Lease& lease = *setup.mutable_order()->mutable_lease();
  *lease.mutable_renewed_at() = ToProto(BootNow());
  *lease.mutable_deadline() = ToProto(BootNow() + FarLease(origin));
  *lease.mutable_policy()->mutable_lease() = origin.lease();
  *lease.mutable_policy()->mutable_kill_timeout() = origin.kill_timeout();
  return setup;
}

template <typename Record>
bool ReadInto(const std::string& path, Record& record) {
  const absl::StatusOr<std::string> bytes = ReadFile(path);
  return bytes.ok() && record.ParseFromString(*bytes);
}

// UNAVAILABLE if it is worth trying again.
absl::Status TryOrder(wire::KeeperSetup setup, wire::FarAnswer& answer) {
  const std::string& directory = setup.runtime_directory();
  answer.set_final(ReadInto(directory + kLastProgressSuffix, *answer.mutable_progress()));
  if (answer.final()) return absl::OkStatus();
  wire::JobSocketRequest request;
  *request.mutable_order() = setup.order();
  const auto response = CallKeeper(directory, request, absl::ZeroDuration());
  if (response.ok()) *answer.mutable_progress() = response->progress();
  if (absl::IsUnavailable(response.status())) {
    wire::KeeperStatus last;
    setup.set_rebooted(ReadInto(KeeperStatusPath(setup.directory()), last) &&
                       last.boot_id() != setup.boot_id());
    setup.set_has_remote_commands(true);  // Only the status could show that it has had none.
    ReplaceStandaloneKeeper(setup);
  }
  return response.status();
}

absl::Status Order(const wire::KeeperSetup& setup, wire::FarAnswer& answer) {
  for (const BootTime give_up = BootNow() + kOutcomePatience;; absl::SleepFor(kLookAgain)) {
    absl::Status status = TryOrder(setup, answer);
    const v1::Part::Outcome outcome = answer.progress().outcome();
    const bool decided = IsGone(outcome) || outcome == v1::Part::STUCK || answer.final();
    const bool waits =
        status.ok() ? setup.order().has_stop() && !decided : absl::IsUnavailable(status);
    if (!waits || BootNow() >= give_up) return status;
  }
}

void RemoveIfOld(const std::string& path) {
  struct stat about {};
  if (lstat(path.c_str(), &about) == 0 &&
      absl::Now() - absl::FromTimeT(about.st_mtime) > kLastProgressLife) {
    unlink(path.c_str());
  }
}

}  // namespace

// Each part has a name of its own. So one that takes the place of a lost one cannot pass for it.
absl::StatusOr<std::string> OpenStandalonePart(const wire::JobOrigin& origin,
                                               const std::string& key) {
  if (key.empty() || !std::ranges::all_of(key, absl::ascii_isxdigit)) return Invalid("a bad key");
  ASSIGN_OR_RETURN(const std::string home, SshDirectory());
  const std::string stem = absl::StrCat(home, "/", kStandaloneTagPrefix, key, "-");
  ASSIGN_OR_RETURN(const Fd lock, LockInSshDirectory(home, stem));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(home));
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(home, "/", name);
    wire::FarAnswer known;
    if (path.ends_with(kLastProgressSuffix)) {
      RemoveIfOld(path);
    } else if (path.starts_with(stem) && Order(SetupFor(origin, path), known).ok() &&
               known.progress().outcome() == v1::Part::OUTCOME_UNSPECIFIED) {
      return path;
    }
  }
  const std::string directory = stem + RandomHex(4);
  RETURN_IF_ERROR(StartStandaloneKeeper(SetupFor(origin, directory)));
  return directory;
}

absl::Status OrderStandalonePart(const wire::FarRequest& request, wire::FarAnswer& answer) {
  const std::string& directory = request.runtime_directory();
  // Anyone can take a name in /tmp once it is free.
  struct stat home {};
  const bool own = lstat(DirectoryOf(directory).c_str(), &home) == 0 && home.st_uid == geteuid();
  wire::KeeperSetup setup = SetupFor(request.origin(), directory);
  if (request.order().has_stop()) *setup.mutable_order()->mutable_stop() = request.order().stop();
  absl::Status status = own ? Order(setup, answer) : Refused(directory, " is another user's");
  if (status.ok() || Exists(directory) || (own && Exists(directory + kLastProgressSuffix))) {
    return status;
  }
  return absl::NotFoundError(absl::StrCat(HostName(), " has no trace of ", directory));
}

}  // namespace allstop::cli
