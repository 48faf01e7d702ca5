#include "common/model/history.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/find.h"
#include "common/base/path.h"
#include "common/base/utf8.h"

namespace allstop {
namespace {

constexpr absl::Duration kReadDeadline = absl::Seconds(4);
constexpr absl::Duration kReadRetryDelay = absl::Milliseconds(500);
// A write has to wait for the read before it, and the main loop parses what a read has found.
constexpr size_t kIdsPerRead = 512;
constexpr size_t kBytesPerRead = size_t{1} << 20;

std::string ById() { return absl::StrCat(kHistoryPrefix, "id/"); }
std::string ByEndTime() { return absl::StrCat(kHistoryPrefix, "end/"); }

std::string EndTimePrefix(absl::Time end_time) {
  const int64_t micros = std::max<int64_t>(absl::ToUnixMicros(end_time), 0);
  return absl::StrCat(ByEndTime(), absl::Dec(micros, absl::kZeroPad20), "/");
}

}  // namespace

std::string HistoryKey(const std::string& id) { return ById() + id; }

KeyRange HistoryAfter(const std::string& id) {
  return {KeyAfter(HistoryKey(id)), EndOfPrefix(ById())};
}

std::string EndTimeKey(absl::Time end_time, const std::string& id) {
  return EndTimePrefix(end_time) + id;
}

KeyRange EndedBy(absl::Time cutoff) {
  if (cutoff < absl::UnixEpoch()) return {ByEndTime(), ByEndTime()};
  return {ByEndTime(), EndOfPrefix(EndTimePrefix(cutoff))};
}

std::string IdInKey(const std::string& key) { return BaseName(key); }

void LookUps::Pin(const std::string& id, bool in_memory) {
  Pinned& pinned = pins_[id];
  ++pinned.count;
  if (in_memory) {
    pinned.result = absl::OkStatus();
  } else if (pinned.count == 1) {
    waiting_.insert(id);
  }
}

void LookUps::Unpin(const std::string& id) {
  if (--pins_.at(id).count > 0) return;
  pins_.erase(id);
  waiting_.erase(id);
}

std::optional<absl::Status> LookUps::Result(const std::string& id) const {
  const std::optional<absl::Status>& result = pins_.at(id).result;
  if (result || !under_way_ || !under_way_->overdue) return result;
  return absl::DeadlineExceededError("a read of the store has not finished in time");
}

bool LookUps::IsWanted(const std::string& id) const {
  const Pinned* pinned = Find(pins_, id);
  return pinned != nullptr && !(pinned->result && pinned->result->ok());
}

std::optional<Query> LookUps::TakeRead(AwakeTime now, bool write_overdue) {
  if (under_way_) {
    under_way_->overdue = write_overdue || now - under_way_->started >= kReadDeadline;
    return std::nullopt;
  }
  Read read{.started = now, .overdue = write_overdue};
  while (!waiting_.empty() && read.ids.size() < kIdsPerRead) {
    read.ids.insert(waiting_.extract(waiting_.begin()));
  }
  for (; read.ids.empty() && !to_split_.empty(); to_split_.pop_front()) {
    if (IsWanted(to_split_.front())) read.ids.insert(to_split_.front());
  }
  for (; read.ids.empty() && !failed_.empty() && now >= retry_at_; failed_.pop_front()) {
    if (IsWanted(failed_.front())) read.ids.insert(failed_.front());
  }
  if (read.ids.empty()) return std::nullopt;
  Query query{.most_bytes = kBytesPerRead};
  for (const std::string& id : read.ids) query.ranges.push_back(KeyRange::Only(HistoryKey(id)));
  under_way_ = std::move(read);
  return query;
}

void LookUps::OnRead(const absl::StatusOr<Page>& page, AwakeTime now, const Use& use) {
  ALLSTOP_CHECK(under_way_.has_value());
  const Read read = *std::exchange(under_way_, std::nullopt);
  for (const std::string& id : read.ids) {
    if (!IsWanted(id)) continue;
    if (page.ok() && page->resume_at && HistoryKey(id) >= *page->resume_at) {
      waiting_.insert(id);
      continue;
    }
    if (absl::IsDataLoss(page.status()) && read.ids.size() > 1) {
      to_split_.push_back(id);
      continue;
    }
    const std::string* value = page.ok() ? Find(page->records, HistoryKey(id)) : nullptr;
    const absl::Status status = value == nullptr ? page.status() : use(id, *value);
    // An error may quote a path, and goes into messages.
    pins_.at(id).result = absl::Status(status.code(), AsUtf8(status.message()));
    if (status.ok()) continue;
    failed_.push_back(id);
    retry_at_ = now + kReadRetryDelay;
  }
}

}  // namespace allstop
