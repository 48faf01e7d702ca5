#include "head/core/jobs/attestations.h"

#include "absl/strings/ascii.h"
#include "common/base/find.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/natural_end.h"
#include "common/model/outcome.h"
#include "common/model/second_look.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/off_node.h"
#include "head/core/shared/messages.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kAttestationInterval = absl::Seconds(1);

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
    if (!part.record->attestation().empty()) stuck.attested = true;
    const bool looks_in_vain = part.overdue && AwaitsSecondLook(part.status());
    if (part.status().outcome() != v1::Part::STUCK && !looks_in_vain) continue;
    RETURN_IF_ERROR(CheckNothingIsAlive(name, part.status().receipt(), overrule_hooks));
    stuck.nodes.push_back(name);
  }
  const auto& parts = job.record->job().off_node_parts();
  for (int i = 0; i < parts.size(); ++i) {
    if (parts[i].outcome() == v1::Part::ATTESTED) stuck.attested = true;
    if (parts[i].outcome() != v1::Part::STUCK) continue;
    RETURN_IF_ERROR(CheckNothingIsAlive("", parts[i].receipt(), overrule_hooks));
    stuck.off_node.push_back(i);
  }
  return stuck;
}

// What could not be checked stays in the receipt, beside the admin's word.
void Attest(const JobState& state, v1::Receipt& receipt, const std::string& word) {
  *receipt.mutable_gone_time() = ToProto(state.wall);
  AddCheck(receipt, kAttestationCheck, v1::Check::GONE, word);
}

// Why the agent may let go of its leftover. Empty if it may not, or if the reason is not stored.
std::string WordOn(const JobState& state, const Node& node, const std::string& job_id,
                   const Leftover& leftover) {
  const Job* job = state.jobs.InMemory(job_id);
  if (job == nullptr || leftover.untracked) return leftover.attestation;
  if (job->record->job().expired()) return "the job counted as gone, and its receipts have expired";
  const Part* part = Find(job->parts, node.name());
  if (part == nullptr || !state.journal.Stored(part->record.revision())) return "";
  if (!part->record->attestation().empty()) return part->record->attestation();
  const bool over = job->ended() && state.journal.Stored(job->record.revision());
  return leftover.beyond_checking && over ? "the head counts the job as gone" : "";
}

// Gives a STUCK part the outcome ATTESTED.
void DeclareAttested(JobState& state, Job& job, Part& part, const std::string& word) {
  part.record.Edit(state.journal).set_attestation(word);
  ChangePart(state, job, part, [&](v1::Part& stored) {
    stored.set_outcome(v1::Part::ATTESTED);
    Attest(state, *stored.mutable_receipt(), word);
  });
  if (IsWorking(part.status())) {
    LosePart(state, job, part,
             MakeCause(v1::Cause::NODE_LOST, part.node(), "the part has ended", state.wall));
  }
  Review(state, job);
}

std::string WordOf(const std::string& actor, const v1::ConfirmGoneRequest& request) {
  return absl::StrCat(actor, " says that it is gone: ", request.reason());
}

// For parts that only their agents know. Returns whether one is connected and cannot be checked.
bool ConfirmUntracked(JobState& state, const std::string& actor,
                      const v1::ConfirmGoneRequest& request) {
  std::vector<std::string> nodes;
  for (auto& [name, node] : state.nodes) {
    Leftover* leftover = Find(node.leftovers, request.job_id());
    if (node.link == 0 || leftover == nullptr || !leftover->untracked || !leftover->beyond_checking)
      continue;
    leftover->attestation = WordOf(actor, request);
    nodes.push_back(name);
  }
  if (nodes.empty()) return false;
  AddEvent(state, {.kind = v1::Event::PART_ATTESTED,
                   .job_id = request.job_id(),
                   .nodes = FormatHosts(nodes),
                   .actor = actor,
                   .detail = request.reason()});
  return true;
}

}  // namespace

absl::Status ConfirmGone(JobState& state, const std::string& actor,
                         const v1::ConfirmGoneRequest& request, Reach reach) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  if (absl::StripAsciiWhitespace(request.reason()).empty()) {
    return Invalid("give a reason: how do you know that it is gone?");
  }
  const absl::Status found = FindJob(state, request.job_id()).status();
  const auto confirm_untracked = [&] {
    return reach == Reach::kAnyJob && ConfirmUntracked(state, actor, request);
  };
  if (absl::IsNotFound(found) && confirm_untracked()) return absl::OkStatus();
  RETURN_IF_ERROR(found);
  Job& job = state.jobs.at(request.job_id());
  RETURN_IF_ERROR(CheckReach(job.record->job(), actor, reach));
  if (request.overrule_hooks() && reach != Reach::kAnyJob) {
    return absl::PermissionDeniedError("only an admin can overrule a hook that says alive");
  }
  ASSIGN_OR_RETURN(const Stuck stuck, FindUncheckable(job, request.overrule_hooks()));
  if (stuck.nodes.empty() && stuck.off_node.empty()) {
    if (confirm_untracked() || stuck.attested) return absl::OkStatus();
    return Refused("nothing of ", job.id(), " is STUCK, so there is nothing to confirm; for a ",
                   "node that does not answer, see `allstop node confirm-off`");
  }
  RETURN_IF_ERROR(CheckStoreWorks(state));

  confirm_untracked();
  AddJobEvent(state, job,
              {.kind = v1::Event::PART_ATTESTED,
               .nodes = stuck.nodes.empty() ? "" : FormatHosts(stuck.nodes),
               .actor = actor,
               .detail = request.reason()});
  const std::string word = WordOf(actor, request);
  for (const std::string& name : stuck.nodes) {
    Part& part = job.parts.at(name);
    DeclareAttested(state, job, part, word);
    // The agent may know of survivors by now, so a quarantine lasts until it lets go.
    if (Node& node = state.nodes.at(name); node.link != 0) {
      node.leftovers[job.id()].holds_node = MayHoldNode(v1::Part::STUCK, part.status().receipt());
    }
  }
  for (const int index : stuck.off_node) {
    v1::OffNodePart next = job.record->job().off_node_parts(index);
    if (Part* former = Find(job.parts, next.former_node())) {
      former->record.Edit(state.journal).set_attestation(word);
    }
    next.set_outcome(v1::Part::ATTESTED);
    Attest(state, *next.mutable_receipt(), word);
    UpdateOffNodePart(state, job, index, next);
  }
  return absl::OkStatus();
}

void RepeatAttestations(JobState& state) {
  for (auto& [name, node] : state.nodes) {
    if (node.link == 0 || state.now() < node.next_attestation) continue;
    for (const auto& [id, leftover] : node.leftovers) {
      const std::string word = WordOn(state, node, id, leftover);
      if (word.empty()) continue;
      wire::PartOrder& order = *Send(state, node.link).mutable_order();
      order.set_job_id(id);
      order.set_attestation(word);
      node.next_attestation = state.now() + kAttestationInterval;
    }
  }
}

}  // namespace allstop::head
