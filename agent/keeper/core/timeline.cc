#include "agent/keeper/core/timeline.h"

#include <utility>

#include "common/base/time.h"

namespace allstop::agent {

void AddMoment(v1::Moment moment, absl::Time time, v1::Receipt& receipt) {
  constexpr int kMostMoments = 16;
  constexpr absl::Duration kOneMoment = absl::Milliseconds(50);
  v1::Moment* last = receipt.timeline().empty() ? nullptr : &*receipt.mutable_timeline()->rbegin();
  if (last != nullptr && last->kind() == moment.kind() && last->resource() == moment.resource() &&
      time - FromProto(last->time()) < kOneMoment) {
    last->set_count(last->count() + moment.count());
    for (const v1::Process& process : moment.processes()) {
      if (last->processes_size() < kMostProcessesInMoment) *last->add_processes() = process;
    }
  } else if (receipt.timeline_size() < kMostMoments) {
    *moment.mutable_time() = ToProto(time);
    *receipt.add_timeline() = std::move(moment);
  }
}

}  // namespace allstop::agent
