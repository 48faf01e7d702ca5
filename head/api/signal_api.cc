#include <map>
#include <memory>

#include "common/model/signals.h"
#include "common/os/system.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

// Longer than an agent waits for its keeper.
constexpr absl::Duration kAgentsPatience = absl::Seconds(45);
constexpr size_t kLongestRequestId = 128;
constexpr size_t kBytesPerNode = 512;

struct Signalling {
  v1::SignalJobResponse response;
  int pending = 0;
  std::vector<Subscription> questions;
};

absl::Status HandleSignal(Driver& driver, const rpc::Call& call, v1::SignalJobRequest request) {
  ASSIGN_OR_RETURN(*request.mutable_signal(), CanonicalSignal(request.signal()));
  if (request.request_id().size() > kLongestRequestId) {
    return Invalid("the request id is longer than 128 bytes");
  }
  if (request.request_id().empty()) request.set_request_id(RandomHex(16));
  ASSIGN_OR_RETURN(const v1::Job job, driver.core().GetJob(request.job_id()));
  RETURN_IF_ERROR(CheckReach(job, call->caller().name, ReachOf(call)));
  if (job.state() != v1::Job::RUNNING) {
    return Refused("the job ", job.id(), " is ", v1::Job::State_Name(job.state()));
  }
  const auto signalling = std::make_shared<Signalling>();
  for (const v1::Part& part : job.parts()) {
    if (!IsGone(part.outcome())) signalling->response.add_results()->set_node(part.node());
  }
  signalling->pending = signalling->response.results_size();
  if (signalling->pending == 0 || !job.has_command()) {
    return Refused("the job ", job.id(), " has no command that runs");
  }
  RETURN_IF_ERROR(call->Reserve(signalling->pending * kBytesPerNode));
  driver.core().NoteSignalled(call->caller().name, request);

  wire::Question question;
  *question.mutable_signal() = request;
  const absl::Duration patience = std::min(kAgentsPatience, call->time_left() * 0.9);
  for (v1::SignalJobResponse::Result& result : *signalling->response.mutable_results()) {
    const auto answered = [call, &result, weak = std::weak_ptr(signalling)](const auto& answer) {
      const auto all = weak.lock();  // Once it is answered, the call lets go of that.
      result.set_error(answer.ok() ? answer->signalled().error() : MessageOf(answer.status()));
      if (answer.ok()) result.set_signalled_count(answer->signalled().signalled_count());
      if (--all->pending == 0) call->Reply(all->response);
    };
    signalling->questions.push_back(driver.Ask(result.node(), question, patience, answered));
  }
  call->OnEnded([signalling] { signalling->questions.clear(); });
  return absl::OkStatus();
}

}  // namespace

void ServeSignals(rpc::Server& server, Driver& driver) {
  ServeWithJob<v1::SignalJobRequest>(server, driver, HandleSignal);
}

}  // namespace allstop::head
