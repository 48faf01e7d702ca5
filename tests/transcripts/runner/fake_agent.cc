#include "tests/transcripts/runner/fake_agent.h"

#include "absl/strings/str_cat.h"
#include "common/base/version.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop::transcripts {

wire::LinkRequest FakeAgent::Hello(const Instant& now) {
  wire::LinkRequest request;
  wire::Hello& hello = *request.mutable_hello();
  *hello.mutable_version() = OwnVersion();
  hello.set_node(node);
  hello.mutable_incarnation()->set_boot_id(absl::StrCat(node, "-boot", boots));
  hello.mutable_incarnation()->set_state_id(absl::StrCat(node, "-state", wipes));
  hello.set_store_id(store_id);
  hello.set_epoch(epoch);
  hello.set_address(node + ":1");
  *hello.mutable_heartbeat()->mutable_sent_at() = ToProto(now.boot);
  for (const auto& [id, report] : parts) *hello.add_reports() = report;
  next_heartbeat = now.boot;
  return request;
}

wire::LinkRequest FakeAgent::Heartbeat(const Instant& now) {
  wire::LinkRequest request;
  *request.mutable_heartbeat()->mutable_sent_at() = ToProto(now.boot);
  request.mutable_heartbeat()->set_terms_version(renewal.terms_version());
  next_heartbeat = now.boot + HeartbeatInterval(renewal.policy());
  return request;
}

wire::LinkRequest FakeAgent::Report(const std::string& job_id) {
  wire::LinkRequest request;
  parts[job_id].set_job_id(job_id);
  *request.mutable_report() = parts[job_id];
  request.mutable_report()->clear_job();
  return request;
}

std::optional<wire::LinkRequest> FakeAgent::Obey(const wire::PartOrder& order, absl::Time time) {
  if (parts.contains(order.job_id()) && parts[order.job_id()].generation() < order.generation()) {
    parts.erase(order.job_id());
  }
  const bool known = parts.contains(order.job_id());
  if (!known && !order.has_start() && !order.has_cancel()) return std::nullopt;
  wire::PartReport& part = parts[order.job_id()];
  if (!known) part.set_generation(order.generation());
  if (order.has_cancel()) {
    Stop(order.job_id(), order.cancel().cause());
    *part.mutable_cancel()->mutable_policy() = order.cancel().policy();
    if (!known) part.set_outcome(v1::Part::VERIFIED);
  } else if (!known) {
    *part.mutable_job() = order.start().job();
    *part.mutable_receipt()->mutable_start_time() = ToProto(time);
  }
  if (order.has_job()) *part.mutable_job() = order.job();
  if (!order.attestation().empty()) part.set_outcome(v1::Part::VERIFIED);
  return Report(order.job_id());
}

void FakeAgent::Stop(const std::string& job_id, const v1::Cause& cause) {
  wire::PartReport& part = parts[job_id];
  if (!part.has_cancel()) *part.mutable_cancel()->mutable_cause() = cause;
  if (part.outcome() == v1::Part::OUTCOME_UNSPECIFIED) part.set_outcome(v1::Part::PENDING);
}

void FakeAgent::Reboot(absl::Time time) {
  ++boots;
  for (auto& [id, part] : parts) {
    Stop(id, MakeCause(v1::Cause::NODE_LOST, node, "the node has rebooted", time));
    part.set_outcome(v1::Part::VERIFIED);
  }
}

}  // namespace allstop::transcripts
