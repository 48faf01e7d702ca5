// The commands, each with its options already parsed. A command returns its exit code, or an error
// for main to print.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "allstop/v1/event_service.pb.h"
#include "allstop/v1/job_service.pb.h"
#include "allstop/v1/node_service.pb.h"
#include "cli/commands/attempts.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::cli {

class JobSource;
class Session;

enum ExitCode {
  kOk = 0,
  kError = 1,
  kUsage = 2,
  kNoSuchJob = 3,
  kUnconfirmed = 4,
  kSurvivors = 5,
  kInterrupted = 130,
};

using Result = absl::StatusOr<int>;

struct Context {
  Session& session;
  bool json = false;
  // From --agent.
  std::vector<std::string> agents;
};

// For the commands that also work without a certificate, on an account's own jobs.
struct JobContext {
  JobSource& jobs;
  bool json = false;
  // Null without a certificate.
  Session* session = nullptr;
};

struct RunOptions {
  v1::RunJobRequest request;
  AttemptOptions attempt;
  bool detach = false;
};
Result Run(const Context& context, RunOptions options);
Result Adopt(const Context& context, v1::AdoptProcessRequest request);
Result Signal(const Context& context, v1::SignalJobRequest request);
Result Wait(const JobContext& context, const std::string& id, absl::Duration timeout);
Result Logs(const Context& context, const v1::StreamLogsRequest& request);

struct CancelOptions {
  // With ids or a filter.
  v1::CancelJobsRequest request;
  std::optional<absl::Duration> timeout;
  bool detach = false;
  bool yes = false;
};
Result Cancel(const JobContext& context, CancelOptions options);

// Without an id it shows the whole cluster.
Result Status(const JobContext& context, const std::string& id, bool watch);
Result List(const JobContext& context, v1::ListJobsRequest request);
Result Events(const Context& context, v1::StreamEventsRequest request);

Result Nodes(const Context& context, const v1::ListNodesRequest& request);

struct DrainOptions {
  v1::DrainNodesRequest request;
  bool cancel = false;
  // For `cancel`, without a filter or a reason.
  CancelOptions cancelling;
};
Result Drain(const Context& context, DrainOptions options);
Result Resume(const Context& context, const v1::ResumeNodesRequest& request);

struct FreeOptions {
  v1::FreeGpusRequest request;
  bool yes = false;
};
Result Free(const Context& context, FreeOptions options);

Result ConfirmOff(const Context& context, const v1::ConfirmNodeOffRequest& request);
Result TakeOver(const Context& context, const v1::TakeOverNodesRequest& request);
Result ResumeFencing(const Context& context, const v1::ResumeFencingRequest& request);
Result Doctor(const Context& context, const v1::DiagnoseRequest& request);

struct WhoOptions {
  v1::ListHoldersRequest request;
  absl::Duration timeout = absl::Seconds(30);
};
Result Who(const Context& context, const WhoOptions& options);

struct SetOptions {
  std::string name;
  std::optional<std::string> provider;
  v1::FallbackPolicy policy;
  // Host ranges or NAME=INSTANCE_ID.
  std::vector<std::string> add;
  std::vector<std::string> remove;
};
Result CreateSet(const Context& context, const SetOptions& options);
Result UpdateSet(const Context& context, const SetOptions& options);
Result ShowSet(const Context& context, const std::string& name);
Result ListSets(const Context& context);
Result DeleteSet(const Context& context, const std::string& name);
Result HoldSet(const Context& context, const v1::HoldNodeSetRequest& request);

struct FenceOptions {
  v1::FenceNodeSetRequest request;
  absl::Duration timeout = absl::Minutes(10);
  bool detach = false;
  bool yes = false;
  // Do not try the head.
  bool direct = false;
};
Result FenceSet(const Context& context, const FenceOptions& options);

}  // namespace allstop::cli
