#include "head/core/off_node.h"

#include "absl/strings/ascii.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "head/core/jobs.h"
#include "head/core/messages.h"
#include "head/core/parts.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kAttestationInterval = absl::Seconds(1);

// The worst of the receipt's checks of the resource, since several can share a name. Null if none.
const v1::Check* CheckOf(const v1::Receipt& receipt, const v1::Resource& resource) {
  const v1::Check* worst = nullptr;
  for (const v1::Check& check : receipt.checks()) {
    if (check.resource() != ShowResource(resource)) continue;
    if (worst == nullptr || worst->result() == v1::Check::GONE ||
        check.result() == v1::Check::ALIVE) {
      worst = &check;
    }
  }
  return worst;
}

bool IsCheckedGone(const v1::Receipt& receipt, const v1::Resource& resource) {
  const v1::Check* check = CheckOf(receipt, resource);
  return check != nullptr && check->result() == v1::Check::GONE;
}

v1::OffNodePart Unchecked(v1::OffNodePart part) {
  part.set_outcome(v1::Part::STUCK);
  SetCheck(part, v1::Check::UNKNOWN,
           absl::StrCat("it reaches beyond ", part.former_node(), ", which is gone"));
  return part;
}

// The indices of what the node has left behind and is not known to be gone.
std::vector<int> LeftBy(const Job& job, const Node& node) {
  std::vector<int> indices;
  const auto& parts = job.record.job().off_node_parts();
  for (int i = 0; i < parts.size(); ++i) {
    if (parts[i].former_node() == node.name() && !IsGone(parts[i].outcome())) indices.push_back(i);
  }
  return indices;
}

absl::Status CheckNothingIsAlive(const std::string& where, const v1::Receipt& receipt,
                                 bool overrule_hooks) {
  for (const v1::Check& check : receipt.checks()) {
    if (check.result() != v1::Check::ALIVE || (overrule_hooks && IsOfHooks(check))) continue;
    return Refused(check.resource(), where.empty() ? "" : " on ", where, " is known to be alive (",
                   check.detail(), "), so nothing was confirmed",
                   IsOfHooks(check) ? "; see --overrule-hooks" : "");
  }
  return absl::OkStatus();
}

struct Stuck {
  std::vector<std::string> nodes;
  std::vector<int> off_node;
  // An admin has vouched for something of the job before.
  bool attested = false;
};

absl::StatusOr<Stuck> FindUncheckable(const Job& job, bool overrule_hooks) {
  Stuck stuck;
  for (const auto& [name, part] : job.parts) {
    if (!part.record.attestation().empty()) stuck.attested = true;
    if (part.record.part().outcome() != v1::Part::STUCK) continue;
    RETURN_IF_ERROR(CheckNothingIsAlive(name, part.record.part().receipt(), overrule_hooks));
    stuck.nodes.push_back(name);
  }
  const auto& parts = job.record.job().off_node_parts();
  for (int i = 0; i < parts.size(); ++i) {
    if (parts[i].outcome() == v1::Part::ATTESTED) stuck.attested = true;
    if (parts[i].outcome() != v1::Part::STUCK) continue;
    RETURN_IF_ERROR(CheckNothingIsAlive("", parts[i].receipt(), overrule_hooks));
    stuck.off_node.push_back(i);
  }
  return stuck;
}

// What could not be checked stays in the receipt, beside the admin's word.
void Attest(const State& state, v1::Receipt& receipt, const std::string& word) {
  *receipt.mutable_gone_time() = ToProto(state.wall);
  AddCheck(receipt, kAttestationCheck, v1::Check::GONE, word);
}

// Empty if no admin has vouched for the part.
std::string AttestationOf(const Job* job, const std::string& node) {
  if (job == nullptr) return "";
  if (job->record.job().expired()) return "the job counted as gone, and its receipts have expired";
  const Part* part = Find(job->parts, node);
  return part == nullptr ? "" : part->record.attestation();
}

}  // namespace

void SetCheck(v1::OffNodePart& part, v1::Check::Result result, const std::string& detail) {
  v1::Receipt& receipt = *part.mutable_receipt();
  receipt.clear_checks();
  receipt.clear_survivors();
  receipt.clear_survivor_count();
  AddCheck(receipt, ShowResource(part.resource()), result, detail);
  receipt.mutable_checks(0)->set_off_node(true);
}

void UpdateOffNodePart(State& state, Job& job, int index, const v1::OffNodePart& next) {
  v1::OffNodePart& stored = *job.record.mutable_job()->mutable_off_node_parts(index);
  if (Same(stored, next)) return;
  if (next.outcome() == v1::Part::STUCK && stored.outcome() != v1::Part::STUCK) {
    const v1::Check& check = next.receipt().checks(0);
    AddJobEvent(
        state, job,
        {.kind = v1::Event::PART_STUCK,
         .nodes = next.former_node(),
         .detail = absl::StrCat(check.resource(), ": ", WithoutHookOutput(check.detail()))});
  }
  stored = next;
  Save(state, job);
  if (IsGone(next.outcome())) state.kubernetes.erase({job.id(), index});
  if (IsGone(next.outcome()) || job.parts.empty()) Review(state, job);
}

bool LeaveBehind(State& state, Job& job, const Part& part) {
  const v1::Receipt& receipt = part.record.part().receipt();
  v1::Job& stored = *job.record.mutable_job();
  const int before = stored.off_node_parts_size();
  // The part may have started without a report having got through.
  const Repeated<v1::Resource> held =
      receipt.resources().empty() ? stored.command().resources() : receipt.resources();
  for (const v1::Resource& resource : held) {
    if (!IsOffNode(resource) || resource.has_kubernetes_job() || IsCheckedGone(receipt, resource)) {
      continue;
    }
    v1::OffNodePart& left = *stored.add_off_node_parts();
    *left.mutable_resource() = resource;
    left.set_former_node(part.node());
    UpdateOffNodePart(state, job, stored.off_node_parts_size() - 1, Unchecked(left));
  }
  return stored.off_node_parts_size() > before;
}

void ForgetChecks(State& state, const Node& node) {
  for (auto& [id, job] : state.jobs.at_hand()) {
    for (const int index : LeftBy(job, node)) {
      UpdateOffNodePart(state, job, index, Unchecked(job.record.job().off_node_parts(index)));
    }
  }
}

void OnLateReport(State& state, Job& job, const Node& node, const wire::PartReport& report) {
  for (const int index : LeftBy(job, node)) {
    v1::OffNodePart next = job.record.job().off_node_parts(index);
    const v1::Check* check = CheckOf(report.receipt(), next.resource());
    // An agent that has lost its state calls a part gone without knowing what it held.
    const bool remembers = job.parts.at(node.name()).record.incarnation().state_id() ==
                           node.record.incarnation().state_id();
    if (report.outcome() != v1::Part::VERIFIED) {
      if (check == nullptr || check->result() == v1::Check::RESULT_UNSPECIFIED) continue;
      SetCheck(next, check->result(), check->detail());
    } else if (check != nullptr || remembers) {
      SetCheck(next, v1::Check::GONE,
               absl::StrCat(node.name(), " is back, and finds the part gone",
                            check == nullptr ? "" : ": " + check->detail()));
      next.set_outcome(v1::Part::VERIFIED);
      *next.mutable_receipt()->mutable_gone_time() = ToProto(state.wall);
    }
    UpdateOffNodePart(state, job, index, next);
  }
}

absl::StatusOr<const Job*> ConfirmGone(State& state, const std::string& actor,
                                       const v1::ConfirmGoneRequest& request, Reach reach) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  if (absl::StripAsciiWhitespace(request.reason()).empty()) {
    return Invalid("give a reason: how do you know that it is gone?");
  }
  RETURN_IF_ERROR(FindJob(state, request.job_id()).status());
  Job& job = state.jobs.at(request.job_id());
  RETURN_IF_ERROR(CheckReach(job, actor, reach));
  if (request.overrule_hooks() && reach != Reach::kAnyJob) {
    return absl::PermissionDeniedError("only an admin can overrule a hook that says alive");
  }
  ASSIGN_OR_RETURN(const Stuck stuck, FindUncheckable(job, request.overrule_hooks()));
  if (stuck.nodes.empty() && stuck.off_node.empty()) {
    if (stuck.attested) return &job;
    return Refused("nothing of ", job.id(), " is STUCK, so there is nothing to confirm; for a ",
                   "node that does not answer, see `allstop node confirm-off`");
  }
  RETURN_IF_ERROR(CheckStoreWorks(state));

  AddJobEvent(state, job,
              {.kind = v1::Event::PART_ATTESTED,
               .nodes = stuck.nodes.empty() ? "" : FormatHosts(stuck.nodes),
               .actor = actor,
               .detail = request.reason()});
  const std::string word = absl::StrCat(actor, " says that it is gone: ", request.reason());
  for (const std::string& name : stuck.nodes) {
    Part& part = job.parts.at(name);
    part.record.set_attestation(word);
    Attest(state, *part.record.mutable_part()->mutable_receipt(), word);
    DeclareAttested(state, job, part);
    // The agent may know of survivors by now, so a quarantine lasts until it lets go.
    if (Node& node = state.nodes.at(name); node.link != 0) {
      node.strays[job.id()] = MayHoldNode(v1::Part::STUCK, part.record.part().receipt());
    }
  }
  for (const int index : stuck.off_node) {
    v1::OffNodePart next = job.record.job().off_node_parts(index);
    if (Part* former = Find(job.parts, next.former_node())) {
      former->record.set_attestation(word);
      Save(state, *former);
    }
    next.set_outcome(v1::Part::ATTESTED);
    Attest(state, *next.mutable_receipt(), word);
    UpdateOffNodePart(state, job, index, next);
  }
  state.attestation_revision = state.journal.latest();
  return &job;
}

void RepeatAttestations(State& state) {
  if (!state.journal.Stored(state.attestation_revision)) return;
  for (auto& [name, node] : state.nodes) {
    if (node.link == 0 || state.now() < node.next_attestation) continue;
    for (const auto& [id, holds] : node.strays) {
      const std::string word = AttestationOf(Find(state.jobs, id), name);
      if (word.empty()) continue;
      wire::PartOrder& order = *Send(state, node.link).mutable_order();
      order.set_job_id(id);
      order.set_attestation(word);
      node.next_attestation = state.now() + kAttestationInterval;
    }
  }
}

}  // namespace allstop::head
