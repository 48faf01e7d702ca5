#include "agent/daemon/api/admission.h"

#include "agent/daemon/core/views.h"
#include "common/base/duration.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop::agent {

absl::StatusOr<Subscription> Admit(Driver& driver, PendingAdmission admission,
                                   std::function<void(const absl::Status&)> done) {
  const std::string id = admission.request.job_id();
  RETURN_IF_ERROR(driver.core().RequestAdmission(std::move(admission)));
  driver.loop().Post([] {});  // This may come after the round's effects were taken.
  // An outage that running jobs would ride out does not fail a new one either.
  const absl::Duration patience =
      std::max(FromProto(driver.state().lease.policy().lease()), absl::Seconds(5));
  const BootTime deadline = BootNow() + patience;
  auto observer = [&driver, id, deadline, patience, done = std::move(done),
                   told = false]() mutable {
    if (told) return;
    std::optional<absl::Status> result = AdmissionResult(driver.state(), id);
    if (!result && BootNow() >= deadline) {
      result = absl::UnavailableError(absl::StrCat("the agent has had no answer from the head in ",
                                                   ShowDuration(patience),
                                                   ", and starts nothing without one"));
    }
    told = result.has_value();
    if (told) done(*result);
  };
  Subscription withdrawal([&driver, id] {
    driver.core().WithdrawAdmission(id);
    driver.loop().Post([] {});
  });
  return Owning(std::tuple(driver.Observe(std::move(observer)), driver.loop().At(deadline, [] {}),
                           std::move(withdrawal)));
}

absl::StatusOr<std::string> CgroupBelow(pid_t pid, const State& state, const std::string& job_id) {
  if (CgroupRoot(state).empty()) return Refused("the agent has no cgroups");
  ASSIGN_OR_RETURN(const Cgroup own, Cgroup::Of(pid));
  if (!own.IsWritable()) return Refused("the agent may not write to ", own.path());
  return own.Child(absl::StrCat(kAdmittedCgroupPrefix, PartTag(state, job_id))).path();
}

}  // namespace allstop::agent
