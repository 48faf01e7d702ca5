#include "common/model/journal.h"

#include "common/base/printable.h"
#include "common/base/utf8.h"

namespace allstop {
namespace {

constexpr absl::Duration kWriteDeadline = absl::Seconds(4);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(500);

// The journal calls each serializer only once.
Journal::Serializer Ready(std::optional<std::string> value) {
  return [value = std::move(value)]() mutable { return std::move(value); };
}

}  // namespace

void Journal::Put(const std::string& key, const Message& value) {
  PutLater(key, Ready(value.SerializeAsString()));
}

void Journal::PutLater(const std::string& key, Serializer serialize) {
  waiting_[key] = std::move(serialize);
  lazy_.erase(key);
  ++latest_;
}

void Journal::PutLazily(const std::string& key, Serializer serialize) {
  lazy_[key] = std::move(serialize);
}

void Journal::Delete(const std::string& key) { PutLater(key, Ready(std::nullopt)); }

void Journal::Linger(AwakeTime end) {
  if (waiting_.empty()) linger_end_ = end;
}

absl::Duration Journal::LingerLeft(AwakeTime now) const {
  return !waiting_.empty() && now < linger_end_ ? linger_end_ - now : kNever;
}

std::optional<Changes> Journal::TakeWrite(AwakeTime now) {
  if (under_way_ && error_.ok() && now - under_way_->started >= kWriteDeadline) {
    error_ = absl::DeadlineExceededError("a write to the store has not finished in time");
  }
  if (under_way_ || waiting_.empty() || now < std::max(retry_at_, linger_end_)) return std::nullopt;
  for (auto& [key, serialize] : std::exchange(lazy_, {})) waiting_[key] = std::move(serialize);
  under_way_ = Write{{}, latest_, now};
  for (const auto& [key, serialize] : std::exchange(waiting_, {})) {
    under_way_->changes.emplace_hint(under_way_->changes.end(), key, serialize());
  }
  return under_way_->changes;
}

void Journal::OnWritten(const absl::Status& status, AwakeTime now) {
  ALLSTOP_CHECK(under_way_.has_value());
  // It may quote a path, and goes into messages.
  error_ = WithReason({status.code(), AsUtf8(status.message())}, ReasonOf(status));
  if (status.ok()) {
    stored_ = under_way_->revision;
  } else {
    // A key that has changed again meanwhile keeps its newer value.
    for (auto& [key, value] : under_way_->changes) waiting_.emplace(key, Ready(std::move(value)));
    retry_at_ = now + kRetryDelay;
  }
  under_way_.reset();
}

absl::Status ParseRecord(const std::string& key, const std::string& value, Message& record) {
  if (ParseMending(value, record)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the stored record ", Quote(key), " is damaged"));
}

}  // namespace allstop
