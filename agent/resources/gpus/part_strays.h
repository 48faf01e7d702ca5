#pragma once

#include <string>
#include <vector>

#include "agent/resources/claims/live_jobs.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpus/observer.h"
#include "agent/resources/strays/strays.h"

namespace allstop::resources {

// Fills in `earlier`, if the observer has just had the first complete listing.
void NoteEarlierPids(const GpuObserver& observer, wire::GpuWatch& watch);

// Carries out the StrayOrder of a part that has ended: it reports the node's strays, says which of
// them are suspect, and ends them if it is told to. The keeper's core draws the conclusions.
class PartStrays {
 public:
  PartStrays(const wire::HelperRequest& request, GpuObserver& observer, wire::GpuWatch& watch,
             wire::HelperResponse& response)
      : request_(request),
        observer_(observer),
        suspects_(request, observer.start_ticks()),
        jobs_(request),
        watch_(watch),
        response_(response) {}

  // For when the observer has asked the driver.
  void Report();

 private:
  bool CameDuringPart(const Stray& stray) const;
  bool IsSuspect(const Stray& stray);
  bool IsEndable(const Stray& stray, v1::Holder& holder);
  std::string ReasonToSpare(const Stray& stray);
  void End(const std::vector<const Stray*>& strays);

  const wire::HelperRequest& request_;
  GpuObserver& observer_;
  const Suspects suspects_;
  LiveJobs jobs_;
  wire::GpuWatch& watch_;
  wire::HelperResponse& response_;
};

}  // namespace allstop::resources
