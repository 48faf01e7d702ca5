#include "agent/daemon/driver/sweeper.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "agent/daemon/core/views.h"
#include "common/model/history.h"
#include "common/os/background.h"

namespace allstop::agent {
namespace {

constexpr size_t kPartsPerBatch = 64;
constexpr absl::Duration kBetweenBatches = absl::Milliseconds(100);

}  // namespace

Sweeper::Sweeper(Driver& driver)
    : driver_(driver), readings_(driver.Observe([this] { clock_.Advance(driver_.state().now); })) {
  ReadIndex();
}

void Sweeper::ReadIndex() {
  clock_.Advance(driver_.state().now);
  KeyRange due = EndedBy(clock_.Cutoff(driver_.config().retention));
  if (!keys_.empty()) due.begin = KeyAfter(keys_.back());
  driver_.ReadStore({.ranges = {due}, .most_records = kPartsPerBatch},
                    [this](const absl::StatusOr<Page>& page) { OnIndexRead(page); });
}

void Sweeper::OnIndexRead(const absl::StatusOr<Page>& page) {
  keys_.clear();
  if (!page.ok() || page->records.empty()) {
    const absl::Duration pause =
        std::clamp(driver_.config().retention / 4, absl::Milliseconds(500), absl::Minutes(10));
    wait_ = driver_.loop().After(pause, [this] { ReadIndex(); });
    return;
  }
  std::vector<std::string> ids;
  for (const auto& [key, empty] : page->records) {
    keys_.push_back(key);
    ids.push_back(IdInKey(key));
  }
  parts_.emplace(driver_, std::move(ids));
  wait_ = driver_.Observe([this] {
    if (parts_->Result()) RemoveFiles();
  });
}

// The files go first, so that a crash leaves none that no record leads to.
void Sweeper::RemoveFiles() {
  wait_ = {};
  const State& state = driver_.state();
  std::vector<std::string> finished;
  for (const std::string& key : keys_) {
    const Part* part = Find(state.parts, IdInKey(key));
    if (part != nullptr && IsFinished(state, *part)) finished.push_back(key);
  }
  InBackground(
      driver_.loop(),
      [&config = driver_.config(), finished]() mutable {
        std::erase_if(finished, [&](const std::string& key) {
          std::error_code error;
          std::filesystem::remove_all(config.PartDirectory(IdInKey(key)), error);
          return static_cast<bool>(error);
        });
        return finished;
      },
      [this](const std::vector<std::string>& removed) { OnRemoved(removed); });
}

void Sweeper::OnRemoved(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) driver_.core().Expire(key);
  parts_.reset();
  wait_ = driver_.loop().After(kBetweenBatches, [this] { ReadIndex(); });
}

}  // namespace allstop::agent
