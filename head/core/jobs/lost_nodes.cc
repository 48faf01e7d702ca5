#include "head/core/jobs/lost_nodes.h"

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/off_node.h"
#include "head/core/jobs/orders.h"
#include "head/core/shared/blind_spots.h"

namespace allstop::head {

void LoseNode(JobState& state, Node& node, const v1::Cause& cause) {
  for (const std::string& id : node.open_jobs) {
    Job& job = state.jobs.at(id);
    LosePart(state, job, job.parts.at(node.name()), cause);
    Review(state, job);
  }
}

void NoteShutdown(JobState& state, Node& node, bool shutting_down) {
  if (node.record->shutting_down() == shutting_down) return;
  node.record.Edit(state.journal).set_shutting_down(shutting_down);
  if (!shutting_down) return;
  AddEvent(state, {.kind = v1::Event::NODE_SHUTTING_DOWN,
                   .node_set = node.record->node_set(),
                   .nodes = node.name()});
  LoseNode(state, node, MakeCause(v1::Cause::NODE_LOST, node.name(), kShuttingDown, state.wall));
}

void DeclareNodeGone(JobState& state, Node& node, v1::Part::Outcome outcome, const v1::Cause& cause,
                     const std::string& evidence) {
  LoseNode(state, node, cause);
  ForgetChecks(state, node);
  NoteGone(state, node);
  for (auto& [id, job] : state.jobs.open()) {
    Part* part = Find(job.parts, node.name());
    if (part != nullptr && part->record->owes_second_look() && !job.ended()) {
      wire::PartRecord& record = part->record.Edit(state.journal);
      record.clear_owes_second_look();
      record.clear_second_look_lost();
    }
  }
  bool left_any = false;
  while (!node.open_jobs.empty()) {
    Job& job = state.jobs.at(*node.open_jobs.begin());
    if (LeaveBehind(state, job, job.parts.at(node.name()))) left_any = true;
    ChangePart(state, job, job.parts.at(node.name()), [&](v1::Part& stored) {
      stored.set_outcome(outcome);
      v1::Receipt& receipt = *stored.mutable_receipt();
      *receipt.mutable_gone_time() = ToProto(state.wall);
      receipt.clear_checks();
      AddCheck(receipt, "power", v1::Check::GONE, evidence);
    });
    Review(state, job);
  }
  node.leftovers.clear();
  NoteLeftovers(state, node);
  // A machine that takes the node's place may be welcomed before the next tick.
  if (left_any) NoteJobsBeyondAgents(state);
}

}  // namespace allstop::head
