#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/access.pb.h"
#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/internal/v1/link.pb.h"
#include "allstop/v1/access_service.pb.h"
#include "allstop/v1/job_service.pb.h"
#include "allstop/v1/node_service.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/identity.h"
#include "common/model/journal.h"
#include "common/model/power.h"
#include "common/model/records.h"
#include "head/core/types/effects.h"
#include "head/core/types/event_log.h"
#include "head/core/types/kubernetes.h"
#include "head/core/types/requests.h"
#include "head/core/types/settings.h"

namespace allstop::head {

struct State;

// Makes all of the head's decisions, and does no I/O: events and the time go in, and effects come
// out. A driver calls SetTime before each event, Tick every AwakeClock::kTick, and TakeEffects
// whenever it is about to wait. All of that happens on one thread at a time.
//
// A request that fails has changed nothing, unless it says EARLIER_ATTEMPT. One that succeeds is in
// effect at once, and is durable when journal() has stored the revision that was its latest just
// afterwards.
//
// Finished jobs are not in memory. A request or query that names a job id therefore has to follow
// a look-up of that id, or else it ends the program.
class Core {
 public:
  explicit Core(Settings settings);
  Core(Core&& other) noexcept;
  Core& operator=(Core&& other) noexcept;
  ~Core();

  // Starting.

  // Fills a new core from the store's records. An empty store gets `new_store_id`.
  absl::Status Load(const Records& records, const std::string& new_store_id);
  // Checks what was loaded against the settings, which may have changed since it was stored.
  absl::Status CheckSettings() const;
  // For a head that has won an election and loaded the store. If etcd has revoked its lease early,
  // the last leader may renew nodes' leases for `overlap` more.
  void BeginTerm(const std::string& head_name, absl::Duration overlap);
  // For a head that stands by, and has loaded nothing: the leader's revocations.
  void FollowKeys(const std::map<std::string, wire::KeyRecord>& by_holder);

  // Time and effects.

  void SetTime(const Instant& now);
  // From `end` on another head may lead, so this one then has no effects.
  void SetTermEnd(BootTime end);
  bool Leads() const;
  void Tick();
  Effects TakeEffects();

  // The results of effects.

  void OnRead(const absl::StatusOr<Page>& page);
  void OnWritten(const absl::Status& status);
  void OnDescribed(const PowerCall& call,
                   const std::vector<absl::StatusOr<power::Instance>>& results);
  void OnPowerOffRequested(const PowerCall& call, const std::vector<absl::Status>& results);
  void OnChecked(const PowerCall& call, const std::vector<absl::Status>& results);
  void OnLooked(const KubernetesCall& call, absl::StatusOr<WorkloadSnapshot> snapshot);
  void OnDeleted(const KubernetesCall& call, const absl::Status& status);

  // Agents' streams. `caller` is the name in the agent's certificate.

  void OnLinkMessage(LinkId link, const std::string& caller, const wire::LinkRequest& message);
  void OnLinkClosed(LinkId link);
  // The stream on which the node's agent was welcomed, or zero.
  LinkId LinkOf(const std::string& node) const;

  // Look-ups in the history.

  // Once its result is OK, and until it is ended, the ids may be named.
  LookUpId BeginLookUp(std::vector<std::string> job_ids);
  // Unset while the store has yet to answer. That can change after any event. An error is for the
  // caller of the request.
  std::optional<absl::Status> ResultOf(LookUpId look_up);
  void EndLookUp(LookUpId look_up);
  // Whether the id may be named at this moment. That is always so for an unfinished job.
  bool Knows(const std::string& job_id) const;

  // Requests about jobs.

  // Both return the revision that has to be stored for the job to start.
  absl::StatusOr<Revision> CreateJob(const std::string& actor, const v1::CreateJobRequest& request,
                                     Reach reach = Reach::kAnyJob);
  absl::StatusOr<Revision> RunJob(const std::string& actor, const v1::RunJobRequest& request,
                                  Reach reach = Reach::kAnyJob);
  // Changes nothing, but fails where an adoption's job could not be made. Returns whether the
  // request is a repeat.
  absl::StatusOr<bool> PreviewAdoption(const v1::CreateJobRequest& request);
  // The orders go out at once, whatever becomes of the write.
  absl::StatusOr<Cancelled> CancelJobs(const std::string& actor,
                                       const v1::CancelJobsRequest& request,
                                       Reach reach = Reach::kAnyJob);
  absl::Status ConfirmGone(const std::string& actor, const v1::ConfirmGoneRequest& request,
                           Reach reach = Reach::kAnyJob);
  // Only for the record, since the signal goes past the core. The job has to exist.
  void NoteSignalled(const std::string& actor, const v1::SignalJobRequest& request);

  // The steps of AttachResources. Between them the caller looks for the Kubernetes Jobs, and then
  // gives the other resources to the keepers.

  absl::StatusOr<AttachPlan> PlanAttach(const v1::AttachResourcesRequest& request) const;
  absl::StatusOr<PinnedJob> Pin(const std::string& job_id, const v1::KubernetesJob& target,
                                const WorkloadSnapshot& seen) const;
  absl::Status AttachPinned(const std::string& actor, const v1::AttachResourcesRequest& request,
                            const std::vector<PinnedJob>& pinned);
  // The nodes whose agents have to know of what the head holds for the job.
  std::vector<std::string> WitnessesOf(const std::string& job_id) const;
  void NoteAttached(const std::string& actor, const std::string& job_id,
                    const Repeated<v1::Resource>& resources, const std::vector<std::string>& nodes);

  // Requests about nodes and sets.

  absl::StatusOr<v1::NodeSet> CreateNodeSet(const std::string& actor,
                                            const v1::CreateNodeSetRequest& request);
  absl::StatusOr<v1::NodeSet> UpdateNodeSet(const std::string& actor,
                                            const v1::UpdateNodeSetRequest& request);
  absl::StatusOr<v1::NodeSet> AddNodes(const std::string& actor,
                                       const v1::AddNodesRequest& request);
  absl::StatusOr<v1::NodeSet> RemoveNodes(const std::string& actor,
                                          const v1::RemoveNodesRequest& request);
  absl::Status DeleteNodeSet(const std::string& actor, const v1::DeleteNodeSetRequest& request);
  // These three return the nodes that the request names.
  absl::StatusOr<std::vector<std::string>> DrainNodes(const std::string& actor,
                                                      const v1::DrainNodesRequest& request);
  absl::StatusOr<std::vector<std::string>> ResumeNodes(const std::string& actor,
                                                       const v1::ResumeNodesRequest& request);
  // Only checks the nodes and puts the request on record, since it goes past the core.
  absl::StatusOr<std::vector<std::string>> NoteFreeing(const std::string& actor,
                                                       const v1::FreeGpusRequest& request);
  absl::StatusOr<Held> HoldNodeSet(const std::string& actor, const v1::HoldNodeSetRequest& request);
  absl::StatusOr<Fenced> FenceNodeSet(const std::string& actor,
                                      const v1::FenceNodeSetRequest& request);
  absl::Status ConfirmNodeOff(const std::string& actor, const v1::ConfirmNodeOffRequest& request);
  absl::Status TakeOverNodes(const std::string& actor, const v1::TakeOverNodesRequest& request);
  // Returns the sets that were waiting.
  absl::StatusOr<std::vector<std::string>> ResumeFencing(const std::string& actor,
                                                         const v1::ResumeFencingRequest& request);
  void NoteBackup(const std::string& actor);
  // Asks the provider whether a node that was off has been started since. See NodeStatus.
  void QuestionPower(const std::string& node);

  // Requests about access. The core never sees a token's secret, only its `digest`. access/ has the
  // details.

  absl::Status Vet(const Identity& caller);
  absl::StatusOr<v1::Token> CreateToken(const std::string& actor,
                                        const v1::CreateTokenRequest& request,
                                        const std::string& digest);
  absl::StatusOr<v1::Token> RevokeToken(const std::string& actor,
                                        const v1::RevokeTokenRequest& request);
  absl::StatusOr<wire::KeyRecord> RevokeCertificates(const std::string& actor,
                                                     const v1::RevokeCertificatesRequest& request);
  absl::StatusOr<Enrollment> PlanEnrollment(const v1::EnrollRequest& request,
                                            const std::string& digest, const std::string& key_id,
                                            const std::string& caller_host) const;
  absl::Status Enroll(const v1::EnrollRequest& request, const Enrollment& plan,
                      const std::string& caller_host);
  void ImportRevocations(const wire::KeyRecord& file);
  // Takes in a token of `allstop init`. Returns false if its file has to be removed.
  bool ImportToken(const wire::TokenRecord& file);

  // Queries.

  absl::StatusOr<v1::Job> GetJob(const std::string& id) const;
  absl::Status CheckJobExists(const std::string& id) const;

  // These three are for a job that exists, and are cheap enough to ask after every event.
  bool IsOver(const std::string& job_id, bool or_stalled) const;
  bool HasPart(const std::string& job_id, const std::string& node) const;
  bool PartIsGone(const std::string& job_id, const std::string& node) const;
  absl::StatusOr<v1::NodeSet> GetNodeSet(const std::string& name) const;
  std::vector<v1::NodeSet> AllNodeSets() const;
  Repeated<v1::Node> GetNodes(const std::vector<std::string>& names) const;
  std::optional<NodeStatus> StatusOf(const std::string& node) const;
  std::map<std::string, NodeStatus> StatusOfAll() const;
  // The store is new, and may stand in for a lost one whose nodes it does not know.
  bool AwaitsFirstAgent() const;
  // The nodes that are not off, and whose agents have yet to confirm the hold.
  std::vector<std::string> NodesUnawareOf(const Held& hold) const;
  // A list takes a page of the history, unless its plan has no query. The page has to be passed in
  // as soon as the store has given it, before the result of any later write.
  absl::StatusOr<std::optional<Query>> PlanListJobs(const v1::ListJobsRequest& request) const;
  absl::StatusOr<v1::ListJobsResponse> ListJobs(const v1::ListJobsRequest& request,
                                                const Page& history) const;
  absl::StatusOr<v1::ListNodeSetsResponse> ListNodeSets(
      const v1::ListNodeSetsRequest& request) const;
  absl::StatusOr<v1::ListNodesResponse> ListNodes(const v1::ListNodesRequest& request) const;
  absl::StatusOr<v1::ListTokensResponse> ListTokens(const v1::ListTokensRequest& request) const;
  absl::StatusOr<v1::ListCertificatesResponse> ListCertificates(
      const v1::ListCertificatesRequest& request) const;
  size_t connected_agents() const;
  const wire::HeadRecord& record() const;
  const EventLog& events() const;
  const Journal& journal() const;

  // For tests and metrics.

  // Whoever uses this includes head/core/state.h, and has to follow when that changes.
  const State& inspect() const;
  // Fails, naming the rule, if the state contradicts itself. It looks at every node and job.
  absl::Status CheckInvariants() const;
  // While the journal is idle: fails unless the store's records are what is in memory.
  absl::Status CheckStored(const Records& records) const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace allstop::head
