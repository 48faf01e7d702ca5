#include "common/rpc/quota.h"

#include "common/config/config.h"

namespace allstop::rpc {
namespace {

constexpr absl::Duration kBurst = absl::Seconds(2);
constexpr absl::Duration kSweepInterval = absl::Seconds(10);

}  // namespace

Limits Limits::Read(const Config& file) {
  const Config table = file.Table("limits");
  const auto read = [&](const char* key, int fallback) {
    return static_cast<int>(table.Integer(key, fallback, 1, 1'000'000));
  };
  const Limits usual;
  return {read("requests_per_second", usual.requests_per_second),
          read("open_calls", usual.open_calls)};
}

absl::StatusOr<Subscription> Quota::Charge(const std::string& caller, BootTime now) {
  if (now >= next_sweep_) {
    next_sweep_ = now + kSweepInterval;
    std::erase_if(accounts_, [&](const auto& entry) {
      return entry.second.open_calls == 0 && entry.second.rested_at <= now;
    });
  }
  Account& account = accounts_[caller];
  if (account.open_calls >= limits_.open_calls) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "this caller has ", limits_.open_calls, " calls and watches open, which is the limit"));
  }
  const BootTime rested_at =
      std::max(account.rested_at, now) + absl::Seconds(1) / limits_.requests_per_second;
  if (rested_at > now + kBurst) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "this caller is past its ", limits_.requests_per_second, " requests a second; slow down"));
  }
  account.rested_at = rested_at;
  ++account.open_calls;
  return Subscription([&account] { --account.open_calls; });
}

}  // namespace allstop::rpc
