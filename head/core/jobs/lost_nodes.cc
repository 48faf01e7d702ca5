#include "head/core/jobs/lost_nodes.h"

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

void DeclareNodeGone(JobState& state, Node& node, v1::Part::Outcome outcome, const v1::Cause& cause,
                     const std::string& evidence) {
  LoseNode(state, node, cause);
  ForgetChecks(state, node);
  NoteGone(state, node);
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
