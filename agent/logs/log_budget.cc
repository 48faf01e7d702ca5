#include "agent/logs/log_budget.h"

#include <sys/file.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "agent/logs/segments.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

// Either file may be removed. The limit is then the usual one, and the logs are measured anew.
constexpr char kLimitFile[] = "/log-limit";
constexpr char kTallyFile[] = "/log-tally";
constexpr int64_t kUnit = 4096;
// Logs leave this much of the disk free, or a quarter of a small one.
constexpr int64_t kMostReserved = int64_t{128} << 20;
// Measuring reads every part's directory, so it is followed by dropping an eighth of the limit, or
// of the reserve, more than is needed.
constexpr int64_t kSlackDivisor = 8;
// For another writer that is making room. It may have been stopped, so no wait is without end.
constexpr absl::Duration kLockPatience = absl::Seconds(1);
constexpr absl::Duration kRetryDelay = absl::Seconds(1);

int64_t UnitsFor(int64_t bytes) { return (bytes + kUnit - 1) / kUnit; }

int64_t UnitsFor(const Segment& segment) {
  return UnitsFor(segment.size) + UnitsFor(segment.times_size);
}

struct Disk {
  int64_t reserve = 0;
  // Beyond the reserve, so it may be negative.
  int64_t room = INT64_MAX / 2;
};

Disk DiskOf(const std::string& directory) {
  struct statvfs disk {};
  // A file system without a size gives zeros.
  if (statvfs(directory.c_str(), &disk) != 0 || disk.f_blocks == 0) return {};
  const int64_t reserve = std::min<uint64_t>(disk.f_blocks * disk.f_frsize / 4, kMostReserved);
  return {reserve, static_cast<int64_t>(disk.f_bavail * disk.f_frsize) - reserve};
}

int64_t ReadLimit(const std::string& directory) {
  int64_t limit = 0;
  const bool known = absl::SimpleAtoi(ReadFile(directory + kLimitFile).value_or(""), &limit);
  return known && limit > 0 ? limit : kUsualLogTotalBytes;
}

std::vector<Segment> OldestFirst(const std::string& parts_directory) {
  std::vector<Segment> all;
  for (const std::string& id :
       ListDirectory(parts_directory).value_or(std::vector<std::string>())) {
    for (Segment& segment : ListSegments(absl::StrCat(parts_directory, "/", id))) {
      if (segment.size > 0) all.push_back(std::move(segment));
    }
  }
  std::sort(all.begin(), all.end(), [](const Segment& a, const Segment& b) {
    return std::tie(a.written_at, a.start) < std::tie(b.written_at, b.start);
  });
  return all;
}

}  // namespace

absl::Status LogBudget::SetLimit(int64_t total_bytes) {
  limit_ = total_bytes;
  if (ReadLimit(directory_) == total_bytes) return absl::OkStatus();
  return ReplaceFile(directory_ + kLimitFile, absl::StrCat(total_bytes, "\n"));
}

bool LogBudget::Take(int64_t bytes) {
  if (limit_ == 0) limit_ = ReadLimit(directory_);
  if (bytes > credit_) {
    const int64_t units = UnitsFor(bytes - credit_);
    const int64_t tally = Tally(units);
    // A tally that was empty does not have the logs from before it.
    const bool fits = tally > units && Excess(tally, bytes) <= 0;
    if (!fits && !MakeRoom(bytes)) return false;
    credit_ += units * kUnit;
  }
  credit_ -= bytes;
  return true;
}

bool LogBudget::Enforce() {
  const int64_t tally = Tally(0);
  if (tally == 1) return DiskOf(directory_).room >= 0;  // There are no logs to drop.
  return (tally > 0 && Excess(tally, 0) <= 0) || MakeRoom(0);
}

// Adds to the tally, and returns its length. That is 0 if it cannot be written.
int64_t LogBudget::Tally(int64_t units) const {
  const absl::StatusOr<Fd> file = Open(directory_ + kTallyFile, O_WRONLY | O_CREAT | O_APPEND);
  if (!file.ok() || !WriteAll(file->get(), std::string(units, '\0')).ok()) return 0;
  return lseek(file->get(), 0, SEEK_END);
}

// How many bytes would have to go. The tally has the coming ones already, but the disk does not.
int64_t LogBudget::Excess(int64_t units, int64_t coming_bytes) const {
  return std::max(units * kUnit - limit_, coming_bytes - DiskOf(directory_).room);
}

bool LogBudget::MakeRoom(int64_t coming_bytes) {
  if (BootNow() < retry_at_) return false;
  const Fd tally = Open(directory_ + kTallyFile, O_WRONLY | O_CREAT).value_or(Fd());
  // The lock only saves work. Two that drop at once drop the same files.
  bool waited = false;
  for (const BootTime give_up = BootNow() + kLockPatience;
       flock(tally.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && BootNow() < give_up;) {
    waited = true;
    absl::SleepFor(absl::Milliseconds(2));
  }
  // Unless the agent has failed to write it, the file has the limit that counts.
  if (Exists(directory_ + kLimitFile)) limit_ = ReadLimit(directory_);
  if (waited && Excess(Tally(0), coming_bytes) <= 0) return true;
  DropOldest(tally.get(), coming_bytes);
  if (coming_bytes <= DiskOf(directory_).room) return true;
  retry_at_ = BootNow() + kRetryDelay;
  return false;
}

void LogBudget::DropOldest(int tally, int64_t coming_bytes) const {
  const int64_t before = lseek(tally, 0, SEEK_END);
  const std::vector<Segment> segments = OldestFirst(directory_ + "/parts");
  int64_t units = 1 + UnitsFor(coming_bytes);
  for (const Segment& segment : segments) units += UnitsFor(segment);
  const Disk disk = DiskOf(directory_);
  int64_t surplus = std::max(units * kUnit - (limit_ - limit_ / kSlackDivisor),
                             coming_bytes + disk.reserve / kSlackDivisor - disk.room);
  for (const Segment& segment : segments) {
    if (surplus <= 0) break;
    if (!DropSegment(segment)) continue;
    units -= UnitsFor(segment);
    surplus -= UnitsFor(segment) * kUnit;
  }
  // What others have added meanwhile may not have been measured. If this fails, the tally stays
  // too long, which costs only another measuring.
  const int64_t added = std::max<int64_t>(lseek(tally, 0, SEEK_END) - before, 0);
  std::ignore = ftruncate(tally, units + added);
}

}  // namespace allstop::agent
