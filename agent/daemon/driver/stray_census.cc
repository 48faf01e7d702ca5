#include "agent/daemon/driver/stray_census.h"

#include <algorithm>
#include <utility>

#include "agent/gpu_presence/presence.h"
#include "common/os/background.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kFastestCensus = absl::Seconds(5);
constexpr absl::Duration kSlowestCensus = absl::Minutes(1);

}  // namespace

StrayCensus::StrayCensus(Driver& driver, HolderFinder& holders)
    : driver_(driver), holders_(holders), next_(driver.loop().After({}, [this] { AwaitGpus(); })) {}

// On a new machine, the driver may be installed after the agent has started.
void StrayCensus::AwaitGpus() {
  InBackground(driver_.loop(), &MayHaveGpus, [this](bool may_have_gpus) {
    if (may_have_gpus) {
      rounds_ = driver_.Observe([this] { OnRound(); });
      Search();
    } else {
      next_ = driver_.loop().After(kSlowestCensus, [this] { AwaitGpus(); });
    }
  });
}

void StrayCensus::Search() {
  next_ = holders_.FindStrays([this, began = BootNow()](const auto& listing) {
    // A search that has failed does not show that the last ones are gone.
    if (listing.ok() && listing->errors().empty()) driver_.core().OnStrays(*listing);
    // Searches take a twentieth of the time at most, and so leave an idle node's driver free.
    next_ = driver_.loop().After(
        std::clamp(20 * (BootNow() - began), kFastestCensus, kSlowestCensus), [this] { Search(); });
  });
}

void StrayCensus::OnEnded(const Repeated<v1::Holder>& ended) {
  if (ended.empty()) return;
  wire::HolderListing rest;
  for (const v1::Holder& stray : driver_.state().strays) {
    const auto is_it = [&](const v1::Holder& one) {
      return one.pid() == stray.pid() && one.uuid() == stray.uuid();
    };
    if (std::ranges::none_of(ended, is_it)) *rest.add_holders() = stray;
  }
  driver_.core().OnStrays(rest);
  Search();  // One that is under way may have seen them still.
}

// A part that ends may have taken the strays with it.
void StrayCensus::OnRound() {
  const State& state = driver_.state();
  const size_t count = std::ranges::count_if(
      state.active, [&](const std::string& id) { return !state.parts.at(id).gone(); });
  if (std::exchange(unfinished_parts_, count) > count && !state.strays.empty()) Search();
}

}  // namespace allstop::agent
