#include "agent/daemon/driver/sweeper.h"

#include <filesystem>

#include "agent/daemon/core/records.h"
#include "common/model/outcome.h"

namespace allstop::agent {
namespace {

constexpr size_t kPartsPerSweep = 64;

void Shrink(wire::AgentPartRecord& record) {
  record.set_expired(true);
  record.mutable_report()->clear_job();
  const v1::Receipt& whole = record.report().receipt();
  v1::Receipt receipt;
  *receipt.mutable_gone_time() = whole.gone_time();
  if (whole.has_exit_code()) receipt.set_exit_code(whole.exit_code());
  receipt.set_ended_by_itself(whole.ended_by_itself());
  AddCheck(receipt, "record", v1::Check::GONE, "the part was gone; its receipt has expired");
  *record.mutable_report()->mutable_receipt() = receipt;
}

}  // namespace

Sweeper::Sweeper(Driver& driver)
    : driver_(driver), readings_(driver.Observe([this] { clock_.Advance(driver_.state().now); })) {
  OnTimer();
}

void Sweeper::OnTimer() {
  State& state = driver_.state();
  clock_.Advance(state.now);
  const bool behind = ShelveParts(state);
  if (state.now.boot >= next_sweep_) Sweep();
  const bool more = state.parts.at_hand().size() > state.active.size();
  const absl::Duration usual = more ? absl::Milliseconds(500) : absl::Seconds(3);
  timer_ = driver_.loop().After(behind ? absl::Milliseconds(100) : usual, [this] { OnTimer(); });
}

void Sweeper::Sweep() {
  const State& state = driver_.state();
  const AgentConfig& config = driver_.config();
  std::vector<std::string> due =
      state.parts.AgingBy(clock_.Cutoff(config.retention), kPartsPerSweep + tried_.size());
  std::erase_if(due, [&](const std::string& id) { return !tried_.insert(id).second; });
  if (due.empty()) {
    tried_.clear();
    next_sweep_ = state.now.boot + std::min(config.retention / 4, absl::Minutes(10));
    return;
  }
  next_sweep_ = kNever;
  // The files go first, so that a crash leaves none that no record leads to.
  InBackground(
      driver_.loop(),
      [&config, due]() mutable {
        std::erase_if(due, [&](const std::string& id) {
          std::error_code error;
          std::filesystem::remove_all(config.PartDirectory(id), error);
          return static_cast<bool>(error);
        });
        return due;
      },
      [this](const std::vector<std::string>& removed) { OnRemoved(removed); });
}

void Sweeper::OnRemoved(const std::vector<std::string>& job_ids) {
  State& state = driver_.state();
  for (const std::string& id : job_ids) {
    tried_.erase(id);
    Part& part = state.parts.at(id);
    if (!IsFinished(state, part)) continue;
    Shrink(part.record);
    Save(state, part);
  }
  next_sweep_ = state.now.boot;
}

}  // namespace allstop::agent
