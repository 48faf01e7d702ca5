#pragma once

#include <optional>
#include <string>
#include <vector>

#include "allstop/v1/job_service.pb.h"
#include "cli/client/agent_finder.h"
#include "cli/client/job_source.h"
#include "cli/client/session.h"

namespace allstop::cli {

// Cancel, get and wait: through the head, or through the agents when the head does not answer.
// Not finding a job while some agents are unheard is the error SEARCH_INCOMPLETE.
class JobClient : public JobSource {
 public:
  // `agents` are tried beside those in the config file and those remembered.
  JobClient(Session& session, std::vector<std::string> agents)
      : session_(session), given_agents_(std::move(agents)) {}

  absl::StatusOr<v1::CancelJobsResponse> Cancel(const v1::CancelJobsRequest& request,
                                                Patience patience) override;
  absl::StatusOr<v1::GetJobResponse> Get(const std::string& id) override;
  absl::StatusOr<v1::WaitJobsResponse> Wait(const std::string& id, Patience patience) override;
  // This one needs the head.
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request,
                                            absl::Duration timeout) override {
    return session_.ListAll<v1::ListJobsResponse>(request, timeout);
  }
  void Unabridge(Repeated<v1::Job>& jobs, BootTime deadline) override;
  absl::Status Sleep(absl::Duration duration) override { return session_.Sleep(duration); }
  bool asked_agents() const override { return announced_; }

  // Notes where a job's agents are.
  void Remember(const v1::Job& job) const;

  // When last the heads failed, one of them stood by.
  bool expects_a_leader() const;

 private:
  // Fails at once if the head has just been silent.
  template <typename Response, typename Request>
  absl::StatusOr<Response> AskHead(Request request, Patience patience);

  template <typename Response>
  struct Answers {
    std::vector<Response> responses;
    // The addresses of the agents whose sets have not been searched in full.
    std::vector<std::string> unheard;
    // What to say if the responses do not have the job.
    absl::Status otherwise;
  };

  // Asks one agent of each set, all at once. Fails if there is none.
  template <typename Response, typename Request>
  absl::StatusOr<Answers<Response>> AskAgents(Request request, Patience patience);

  template <typename Response, typename Request>
  absl::StatusOr<Response> AskAboutOneJob(const Request& request, Patience patience);

  // Repeats `attempt` while neither heads nor agents answer it, but a head may soon lead.
  template <typename Attempt>
  auto OutlastElection(Patience patience, Attempt attempt) -> decltype(attempt());
  absl::StatusOr<v1::CancelJobsResponse> CancelOnce(const v1::CancelJobsRequest& request,
                                                    Patience patience);

  Session& session_;
  std::vector<std::string> given_agents_;
  // Kept for as long as they all answer.
  std::optional<FoundAgents> agents_;
  absl::Status head_failure_;
  BootTime head_retry_at_;
  bool announced_ = false;
};

inline bool IsSearchIncomplete(const absl::Status& status) {
  return ReasonOf(status) == reason::kSearchIncomplete;
}

// Whether a JobClient's error is one that trying again may cure.
inline bool IsPassing(const absl::Status& status) {
  return rpc::IsUnreachable(status) || IsSearchIncomplete(status);
}

}  // namespace allstop::cli
