#include "agent/daemon/api/adoption.h"

#include "absl/strings/match.h"
#include "agent/daemon/api/admission.h"
#include "common/base/printable.h"
#include "common/os/proc.h"
#include "common/os/users.h"
#include "common/part/process_ids.h"
#include "common/part/socket_peer.h"

namespace allstop::agent {
namespace {

constexpr pid_t kKernelThreads = 2;

// Why a process must not be in an adopted tree, if so.
absl::Status CheckIsFree(const State& state, pid_t pid, const ProcessStat& stat) {
  if (stat.name == "allstop" || absl::StartsWith(stat.name, "allstop-")) {
    return Refused("the process ", pid, " is ", Printable(stat.name), ", which is Allstop's own");
  }
  ASSIGN_OR_RETURN(const Cgroup group, Cgroup::Of(pid));
  for (const std::string& id : state.active) {
    const Part& part = state.parts.at(id);
    const std::string& cgroup = part.record->cgroup();
    if (!part.gone() && !cgroup.empty() && absl::StartsWith(group.path() + "/", cgroup + "/")) {
      return Refused("the process ", pid, " already belongs to the job ", id);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<PendingAdmission> Plan(const State& state, const wire::AdoptQuestion& question,
                                      uid_t uid, const std::string& user) {
  const v1::AdoptProcessRequest& request = question.request();
  const pid_t pid = request.pid();
  const std::optional<ProcessStat> stat = ReadProcessStat(pid);
  const std::optional<wire::Account> owner = AccountOfProcess(pid);
  // A thread's id has a directory in /proc too, but no pidfd.
  if (!stat || !owner || owner->uid() != uid || !OpenProcess({pid, stat->start_ticks}).valid() ||
      !LiveThread(pid)) {
    return Refused(state.settings.node, " has no process ", pid);
  }
  const bool of_the_kernel = stat->resident_bytes == 0 && stat->parent <= kKernelThreads &&
                             ReadProcessStat(kKernelThreads).value_or(*stat).name == "kthreadd";
  if (pid == 1 || of_the_kernel) return Refused("the process ", pid, " is the system's own");
  if (geteuid() != 0 && owner->uid() != geteuid()) {
    return Refused("the agent may not kill the processes of ", user);
  }
  const ProcessId root{pid, stat->start_ticks};
  absl::Status free = CheckIsFree(state, pid, *stat);
  VisitDescendants(root, [&](const ProcessId& id, const ProcessStat& descendant, const Fd& pidfd) {
    const absl::Status status = CheckIsFree(state, id.pid, descendant);
    if (!HasExited(pidfd)) free.Update(Annotate(status, "among its descendants"));
    return free.ok();
  });
  RETURN_IF_ERROR(free);

  PendingAdmission pending;
  const absl::StatusOr<std::string> cgroup = CgroupBelow(pid, state, request.job_id());
  RETURN_IF_ERROR(Annotate(cgroup.status(), "only a cgroup can hold a process that is running"));
  pending.setup.set_cgroup(*cgroup);
  *pending.setup.mutable_adoptee() = ToProto(root);
  wire::Caller& caller = *pending.setup.mutable_caller();
  *caller.mutable_account() = *owner;
  caller.set_confined(IsConfined(pid));
  caller.set_cgroups(ReadProc(pid, "cgroup"));

  wire::AdmissionRequest& admission = pending.request;
  admission.set_job_id(request.job_id());
  admission.set_admission_id(request.request_id());
  *admission.mutable_spec() = request.spec();
  admission.mutable_spec()->set_num_nodes(1);
  admission.mutable_command()->add_argv(Printable(stat->name));
  admission.mutable_command()->set_user(user);
  admission.set_adopter(question.actor());
  return pending;
}

}  // namespace

Subscription Adopt(Driver& driver, UserNames& names, const wire::AdoptQuestion& question,
                   const Driver::Reply& reply) {
  const auto answer = [reply](const absl::Status& status) {
    wire::Answer result;
    if (!status.ok()) result.set_error(MessageOf(status));
    reply(result);
  };
  const uid_t uid = AccountOfProcess(question.request().pid()).value_or(wire::Account()).uid();
  const auto work = std::make_shared<Subscription>();
  *work = names.LookUp(uid, [&driver, question, uid, answer, &step = *work](const auto& user) {
    absl::StatusOr<PendingAdmission> pending =
        user.ok() ? Plan(driver.state(), question, uid, *user) : user.status();
    absl::StatusOr<Subscription> admitting =
        pending.ok() ? Admit(driver, *std::move(pending), answer) : pending.status();
    if (!admitting.ok()) return answer(admitting.status());
    step = *std::move(admitting);
  });
  return Owning(work);
}

}  // namespace allstop::agent
