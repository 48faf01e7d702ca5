// The public API: each function adds the handlers of some methods to the server.
#pragma once

#include "common/model/abridge.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/rpc/server.h"
#include "head/driver/driver.h"

namespace allstop::head {

void ServeJobs(rpc::Server& server, Driver& driver);
void ServeAdoption(rpc::Server& server, Driver& driver);
void ServeResources(rpc::Server& server, Driver& driver);
void ServeSignals(rpc::Server& server, Driver& driver);
void ServeLogs(rpc::Server& server, Driver& driver);
void ServeNodes(rpc::Server& server, Driver& driver);
void ServeDiagnosis(rpc::Server& server, Driver& driver);
void ServeHolders(rpc::Server& server, Driver& driver);
void ServeFreeing(rpc::Server& server, Driver& driver);
void ServeEvents(rpc::Server& server, Driver& driver);
void ServeBackup(rpc::Server& server, Driver& driver);

// Serves a method whose request names one job. `handle` runs once the core knows that id.
template <typename Request, typename Handle>
void ServeWithJob(rpc::Server& server, Driver& driver, Handle handle) {
  server.Handle<Request>([&driver, handle](const rpc::Call& call, const Request& request) {
    driver.history().WithJobs(call, {request.job_id()}, [&driver, handle, call, request] {
      return handle(driver, call, request);
    });
    return absl::OkStatus();
  });
}

inline Reach ReachOf(const rpc::Call& call) {
  return call->caller().role == Role::kAdmin ? Reach::kAnyJob : Reach::kOwnJobs;
}

// A job that exists, as the caller may see it.
inline v1::Job ShowJob(const rpc::Call& call, const Core& core, const std::string& id) {
  v1::Job view = core.GetJob(id).value();
  const Identity& caller = call->caller();
  const bool entitled =
      caller.role == Role::kAdmin || (caller.role == Role::kUser && caller.name == view.owner());
  if (!entitled && view.has_command()) view.mutable_command()->clear_environment();
  if (!entitled) HideHookOutput(view);
  return view;
}

inline size_t RoomForAnswer(const rpc::Call& call) {
  return std::min(call->room(), kUsualAnswerBytes);
}

// For the answer to a change, which must not fail for its size once the change is made.
inline v1::Job ShowChangedJob(const rpc::Call& call, const Core& core, const std::string& id) {
  return FitJob(ShowJob(call, core, id), RoomForAnswer(call));
}

// The head drives a Kubernetes Job with its own rights, which a user does not get to borrow.
inline absl::Status CheckMayGive(const rpc::Call& call, const Repeated<v1::Resource>& resources) {
  for (const v1::Resource& resource : resources) {
    if (IsDrivenByHead(resource) && call->caller().role != Role::kAdmin) {
      return absl::PermissionDeniedError("only an admin can give a job a Kubernetes Job");
    }
  }
  return absl::OkStatus();
}

// A response may have to wait for the store, and counts against its caller meanwhile.
template <typename Response, typename Send>
Driver::Sender Keeping(const rpc::Call& call, Response response, Send send) {
  if (const absl::Status full = call->Reserve(response.ByteSizeLong()); !full.ok()) {
    return [call, full](const absl::Status& /*stored*/) { call->Finish(full); };
  }
  return [kept = std::make_shared<Response>(std::move(response)),
          send = std::move(send)](const absl::Status& stored) { send(*kept, stored); };
}

// Sends `response` if the change behind it was stored, and otherwise an error that begins with
// `consequence`.
template <typename Response>
Driver::Sender ReplyIfStored(const rpc::Call& call, Response response, const char* consequence) {
  return Keeping(call, std::move(response),
                 [call, consequence](const Response& kept, const absl::Status& stored) {
                   if (stored.ok()) return call->Reply(kept);
                   call->Finish(WithReason(
                       absl::UnavailableError(absl::StrCat(consequence, ": ", stored.message())),
                       reason::kStoreFailed));
                 });
}

// For reads, which a failing store does not stop.
template <typename Response>
Driver::Sender ReplyAnyway(const rpc::Call& call, Response response) {
  return Keeping(
      call, std::move(response),
      [call](const Response& kept, const absl::Status& /*stored*/) { call->Reply(kept); });
}

// Answers as soon as the store allows.
inline absl::Status AnswerNow(Driver& driver, const rpc::Call& call, Driver::Sender send) {
  driver.Answer(call, {}, nullptr, [send = std::move(send)] { return send; });
  return absl::OkStatus();
}

template <typename Response>
absl::Status AnswerRead(Driver& driver, const rpc::Call& call, absl::StatusOr<Response> response) {
  RETURN_IF_ERROR(response.status());
  return AnswerNow(driver, call, ReplyAnyway(call, *std::move(response)));
}

}  // namespace allstop::head
