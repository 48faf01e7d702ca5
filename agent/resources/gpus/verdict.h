// docs/guides/gpus.md gives the rules by which a line of the driver's lists is held against a part.
#pragma once

#include <set>
#include <vector>

#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpus/observer.h"

namespace allstop::resources {

// Decides whether the part has left anything on a GPU, and fills in the response.
class GpuVerdict {
 public:
  GpuVerdict(const wire::HelperRequest& request, GpuObserver& observer, wire::GpuWatch& watch,
             wire::HelperResponse& response)
      : request_(request),
        observer_(observer),
        suspects_(request, observer.start_ticks()),
        watch_(watch),
        response_(response) {}

  // For when the observer has followed the driver's lists.
  absl::Status Judge();

  // For when the driver has given `error` instead.
  absl::Status JudgeWithoutDriver(const absl::Status& error);

 private:
  using Entry = wire::GpuWatch::Entry;

  enum class Owner {
    kPart,
    // It has come to a claimed GPU since the claim.
    kLatecomer,
    // It has no process, on a GPU that the part had open without being listed.
    kLikelyPart,
    // It has no process, and may be that of one that exited just before the ladder.
    kUnknown,
    kStranger,
  };

  Owner OwnerOf(const Entry& entry);
  absl::Status Failed(const absl::Status& error);
  absl::StatusOr<std::vector<ProcessId>> SuspectsOnGpus(const std::set<int>& but) const;
  absl::Status AskTheKernel(const absl::Status& error);
  absl::Status CheckAllListed();
  bool IsAStrangersLeak(const Entry& entry);
  bool HasHadTimeToDrain();
  absl::Status Alive(const std::vector<Entry>& held);
  void ReportReleased();
  absl::Status Irrelevant();

  const wire::HelperRequest& request_;
  GpuObserver& observer_;
  const Suspects suspects_;
  wire::GpuWatch& watch_;
  wire::HelperResponse& response_;
};

}  // namespace allstop::resources
