#include "head/core/core.h"

#include "common/base/find.h"
#include "common/model/holders.h"
#include "common/model/identity.h"
#include "common/model/outcome.h"
#include "common/model/power.h"
#include "common/model/stored.h"
#include "head/core/access/enrollment.h"
#include "head/core/fencing/operations.h"
#include "head/core/history/lists.h"
#include "head/core/invariants.h"
#include "head/core/jobs/admissions.h"
#include "head/core/jobs/attach.h"
#include "head/core/jobs/attestations.h"
#include "head/core/jobs/cancels.h"
#include "head/core/jobs/deferred.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/load.h"
#include "head/core/jobs/orders.h"
#include "head/core/jobs/starts.h"
#include "head/core/jobs/state.h"
#include "head/core/links.h"
#include "head/core/node_sets.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/drains.h"
#include "head/core/shared/epochs.h"
#include "head/core/shared/nodes.h"
#include "head/core/shared/rosters.h"
#include "head/core/shared/state.h"
#include "head/core/shared/terms.h"
#include "head/core/state.h"
#include "head/core/views.h"

namespace allstop::head {

Core::Core(Settings settings) : state_(std::make_unique<State>()) {
  state_->settings = std::move(settings);
}

Core::Core(Core&& other) noexcept = default;
Core& Core::operator=(Core&& other) noexcept = default;
Core::~Core() = default;

absl::Status Core::Load(const Records& records, const std::string& new_store_id) {
  State& state = *state_;
  if (records.empty()) {
    state.record.Edit(state.journal).set_store_id(new_store_id);
    NoteNewStore(state);
    return absl::OkStatus();
  }
  const std::string* value = Find(records, kHeadKey);
  if (value == nullptr) return absl::DataLossError("the store has records, but no id");
  wire::HeadRecord record;
  RETURN_IF_ERROR(ParseRecord(kHeadKey, *value, record));
  state.record = Stored(kHeadKey, record);
  RETURN_IF_ERROR(LoadSetsAndNodes(state, records));
  ResumeHolds(state);
  state.power.Resume();
  RETURN_IF_ERROR(LoadJobs(state, records));
  for (auto& [name, set] : state.sets) set.armed_at_start = set.armed();
  RETURN_IF_ERROR(state.history.Load(records));
  RETURN_IF_ERROR(state.tokens.Load(records));
  RETURN_IF_ERROR(state.keys.Load(records));
  return state.events.Load(records, state.journal);
}

absl::Status Core::CheckSettings() const { return head::CheckSettings(*state_); }

void Core::BeginTerm(const std::string& head_name, absl::Duration overlap) {
  head::BeginTerm(*state_, head_name, overlap);
}

void Core::FollowKeys(const std::map<std::string, wire::KeyRecord>& by_holder) {
  state_->keys.Follow(by_holder);
}

void Core::SetTime(const Instant& now) {
  state_->clock.Advance(now.boot);
  state_->boot = now.boot;
  state_->wall = now.wall;
  state_->aging.Advance(now);
}

void Core::SetTermEnd(BootTime end) { state_->term_end = end; }

bool Core::Leads() const { return head::Leads(*state_); }

void Core::Tick() {
  State& state = *state_;
  GiveUpOnFirstAgent(state);
  GiveUpOnMissingNodes(state);
  state.fallback.ForgetOldFences();
  for (auto& [name, set] : state.sets) {
    CorrectHold(state, set);
    ReviewRoster(state, set);
    state.fallback.Apply(set);
    state.power.Tick(set);
  }
  state.kubernetes.Tick();
  RepeatAttestations(state);
  NoteJobsBeyondAgents(state);
  state.inbox.Tick();
  state.history.Tick();
  state.tokens.Expire();
}

Effects Core::TakeEffects() {
  if (!Leads()) return {};
  SendDeferred(*state_);
  state_->effects.read = state_->history.TakeRead();
  state_->effects.write = state_->journal.TakeWrite(state_->now());
  state_->effects.flush_within = state_->journal.LingerLeft(state_->now());
  return std::exchange(state_->effects, {});
}

void Core::OnRead(const absl::StatusOr<Page>& page) {
  state_->inbox.OnRead(state_->history.OnRead(page));
}

void Core::OnWritten(const absl::Status& status) {
  state_->journal.OnWritten(status, state_->now());
  AnswerHeldHellos(*state_);
}

void Core::OnDescribed(const PowerCall& call,
                       const std::vector<absl::StatusOr<power::Instance>>& results) {
  state_->power.OnDescribed(call, results);
}

void Core::OnPowerOffRequested(const PowerCall& call, const std::vector<absl::Status>& results) {
  state_->power.OnPowerOffRequested(call, results);
}

void Core::OnChecked(const PowerCall& call, const std::vector<absl::Status>& results) {
  state_->power.OnChecked(call, results);
}

void Core::OnLooked(const KubernetesCall& call, absl::StatusOr<WorkloadSnapshot> snapshot) {
  state_->kubernetes.OnLooked(call, std::move(snapshot));
}

void Core::OnDeleted(const KubernetesCall& call, const absl::Status& status) {
  state_->kubernetes.OnDeleted(call, status);
}

void Core::OnLinkMessage(LinkId link, const std::string& caller, const wire::LinkRequest& message) {
  head::OnLinkMessage(*state_, link, caller, message);
}

void Core::OnLinkClosed(LinkId link) { head::OnLinkClosed(*state_, link); }

LinkId Core::LinkOf(const std::string& node) const {
  const Node* found = Find(state_->nodes, node);
  return found == nullptr ? 0 : found->link;
}

LookUpId Core::BeginLookUp(std::vector<std::string> job_ids) {
  return state_->history.Begin(std::move(job_ids));
}

std::optional<absl::Status> Core::ResultOf(LookUpId look_up) {
  return state_->history.ResultOf(look_up);
}

void Core::EndLookUp(LookUpId look_up) { state_->history.End(look_up); }

bool Core::Knows(const std::string& job_id) const { return state_->jobs.Knows(job_id); }

absl::StatusOr<Revision> Core::CreateJob(const std::string& actor,
                                         const v1::CreateJobRequest& request, Reach reach) {
  ASSIGN_OR_RETURN(const Job* job, head::CreateJob(*state_, actor, request, reach));
  return job->start_revision;
}

absl::StatusOr<Revision> Core::RunJob(const std::string& actor, const v1::RunJobRequest& request,
                                      Reach reach) {
  ASSIGN_OR_RETURN(const Job* job, head::RunJob(*state_, actor, request, reach));
  return job->start_revision;
}

absl::StatusOr<bool> Core::PreviewAdoption(const v1::CreateJobRequest& request) {
  ASSIGN_OR_RETURN(const Job* repeated, head::PreviewAdoption(*state_, request));
  return repeated != nullptr;
}

absl::StatusOr<Cancelled> Core::CancelJobs(const std::string& actor,
                                           const v1::CancelJobsRequest& request, Reach reach) {
  return head::CancelJobs(*state_, actor, request, reach);
}

absl::Status Core::ConfirmGone(const std::string& actor, const v1::ConfirmGoneRequest& request,
                               Reach reach) {
  return head::ConfirmGone(*state_, actor, request, reach);
}

absl::StatusOr<AttachPlan> Core::PlanAttach(const v1::AttachResourcesRequest& request) const {
  return head::PlanAttach(*state_, request);
}

absl::StatusOr<PinnedJob> Core::Pin(const std::string& job_id, const v1::KubernetesJob& target,
                                    const WorkloadSnapshot& seen) const {
  ASSIGN_OR_RETURN(v1::KubernetesJob pinned, head::Pin(*state_, job_id, target, seen));
  return PinnedJob{std::move(pinned), seen};
}

absl::Status Core::AttachPinned(const std::string& actor, const v1::AttachResourcesRequest& request,
                                const std::vector<PinnedJob>& pinned) {
  RETURN_IF_ERROR(head::AttachPinned(*state_, actor, request, pinned));
  for (const auto& [target, seen] : pinned) {
    state_->kubernetes.NoteFirstSnapshot(request.job_id(), target, seen);
  }
  return absl::OkStatus();
}

std::vector<std::string> Core::WitnessesOf(const std::string& job_id) const {
  const Job* job = Find(state_->jobs.open(), job_id);
  return job == nullptr ? std::vector<std::string>() : head::WitnessesOf(*state_, *job);
}

void Core::NoteSignalled(const std::string& actor, const v1::SignalJobRequest& request) {
  AddJobEvent(*state_, state_->jobs.at(request.job_id()),
              {.kind = v1::Event::JOB_SIGNALLED, .actor = actor, .detail = request.signal()});
}

void Core::NoteAttached(const std::string& actor, const std::string& job_id,
                        const Repeated<v1::Resource>& resources,
                        const std::vector<std::string>& nodes) {
  head::NoteAttached(*state_, state_->jobs.at(job_id), actor, resources, nodes);
}

absl::StatusOr<v1::NodeSet> Core::CreateNodeSet(const std::string& actor,
                                                const v1::CreateNodeSetRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, head::CreateNodeSet(*state_, actor, request));
  return ViewSet(*state_, *set);
}

absl::StatusOr<v1::NodeSet> Core::UpdateNodeSet(const std::string& actor,
                                                const v1::UpdateNodeSetRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, head::UpdateNodeSet(*state_, actor, request));
  return ViewSet(*state_, *set);
}

absl::StatusOr<v1::NodeSet> Core::AddNodes(const std::string& actor,
                                           const v1::AddNodesRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, head::AddNodes(*state_, actor, request));
  return ViewSet(*state_, *set);
}

absl::StatusOr<v1::NodeSet> Core::RemoveNodes(const std::string& actor,
                                              const v1::RemoveNodesRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, head::RemoveNodes(*state_, actor, request));
  return ViewSet(*state_, *set);
}

absl::Status Core::DeleteNodeSet(const std::string& actor,
                                 const v1::DeleteNodeSetRequest& request) {
  return head::DeleteNodeSet(*state_, actor, request);
}

absl::StatusOr<std::vector<std::string>> Core::DrainNodes(const std::string& actor,
                                                          const v1::DrainNodesRequest& request) {
  return head::DrainNodes(*state_, actor, request);
}

absl::StatusOr<std::vector<std::string>> Core::ResumeNodes(const std::string& actor,
                                                           const v1::ResumeNodesRequest& request) {
  return head::ResumeNodes(*state_, actor, request);
}

absl::StatusOr<std::vector<std::string>> Core::NoteFreeing(const std::string& actor,
                                                           const v1::FreeGpusRequest& request) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, NodesInSets(*state_, request.nodes()));
  if (request.dry_run()) return names;
  AddNodeEvents(
      *state_, names,
      {.kind = v1::Event::GPUS_FREEING, .actor = actor, .detail = DescribeFreeing(request)});
  return names;
}

absl::StatusOr<Held> Core::HoldNodeSet(const std::string& actor,
                                       const v1::HoldNodeSetRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, head::HoldNodeSet(*state_, actor, request));
  return Held{ViewSet(*state_, *set), set->record->terms_version()};
}

absl::StatusOr<Fenced> Core::FenceNodeSet(const std::string& actor,
                                          const v1::FenceNodeSetRequest& request) {
  return head::FenceNodeSet(*state_, state_->power, actor, request);
}

absl::Status Core::ConfirmNodeOff(const std::string& actor,
                                  const v1::ConfirmNodeOffRequest& request) {
  return head::ConfirmNodeOff(*state_, state_->power, actor, request);
}

absl::Status Core::TakeOverNodes(const std::string& actor,
                                 const v1::TakeOverNodesRequest& request) {
  return head::TakeOverNodes(*state_, actor, request);
}

absl::StatusOr<std::vector<std::string>> Core::ResumeFencing(
    const std::string& actor, const v1::ResumeFencingRequest& request) {
  return head::ResumeFencing(*state_, actor, request);
}

void Core::QuestionPower(const std::string& node) {
  const Node* found = Find(state_->nodes, node);
  if (found != nullptr) state_->power.Question(*found);
}

void Core::NoteBackup(const std::string& actor) {
  AddEvent(*state_, {.kind = v1::Event::STORE_BACKED_UP, .actor = actor});
}

absl::Status Core::Vet(const Identity& caller) { return state_->keys.Vet(caller); }

absl::StatusOr<v1::Token> Core::CreateToken(const std::string& actor,
                                            const v1::CreateTokenRequest& request,
                                            const std::string& digest) {
  return state_->tokens.Create(actor, request, digest);
}

absl::StatusOr<v1::Token> Core::RevokeToken(const std::string& actor,
                                            const v1::RevokeTokenRequest& request) {
  return state_->tokens.Revoke(actor, request);
}

absl::StatusOr<wire::KeyRecord> Core::RevokeCertificates(
    const std::string& actor, const v1::RevokeCertificatesRequest& request) {
  return state_->keys.RevokeCertificates(actor, request);
}

absl::StatusOr<Enrollment> Core::PlanEnrollment(const v1::EnrollRequest& request,
                                                const std::string& digest,
                                                const std::string& key_id,
                                                const std::string& caller_host) const {
  return head::PlanEnrollment(*state_, state_->tokens, state_->keys, request, digest, key_id,
                              caller_host);
}

absl::Status Core::Enroll(const v1::EnrollRequest& request, const Enrollment& plan,
                          const std::string& caller_host) {
  if (!request.node().empty()) RETURN_IF_ERROR(SeatNode(*state_, request, plan));
  CompleteEnrollment(*state_, state_->tokens, state_->keys, plan, caller_host);
  return absl::OkStatus();
}

void Core::ImportRevocations(const wire::KeyRecord& file) { state_->keys.ImportRevocations(file); }

bool Core::ImportToken(const wire::TokenRecord& file) {
  const v1::Token& token = file.token();
  if (state_->tokens.Import(file) && file.makes_set() && !state_->sets.contains(token.node_set())) {
    v1::CreateNodeSetRequest create;
    create.mutable_node_set()->set_name(token.node_set());
    create.mutable_node_set()->set_provider(file.provider());
    *create.mutable_node_set()->mutable_policy() = file.policy();
    // If this fails, a node that joins with the token is told that the set is missing.
    CreateNodeSet(token.creator(), create).status().IgnoreError();
  }
  return !state_->tokens.IsObsolete(file);
}

absl::StatusOr<v1::Job> Core::GetJob(const std::string& id) const {
  ASSIGN_OR_RETURN(const Job* job, FindJob(*state_, id));
  return ViewJob(*state_, *job);
}

absl::Status Core::CheckJobExists(const std::string& id) const {
  return FindJob(*state_, id).status();
}

bool Core::IsOver(const std::string& job_id, bool or_stalled) const {
  const Job* job = Find(state_->jobs.open(), job_id);
  return job == nullptr || (or_stalled ? IsFinalOrStalled(*state_, *job) : job->ended());
}

bool Core::HasPart(const std::string& job_id, const std::string& node) const {
  return state_->jobs.at(job_id).parts.contains(node);
}

bool Core::PartIsGone(const std::string& job_id, const std::string& node) const {
  const Part* part = Find(state_->jobs.at(job_id).parts, node);  // The job may have expired.
  return part == nullptr || IsGone(part->status().outcome());
}

absl::StatusOr<v1::NodeSet> Core::GetNodeSet(const std::string& name) const {
  RETURN_IF_ERROR(CheckSetExists(*state_, name));
  return ViewSet(*state_, state_->sets.at(name));
}

std::vector<v1::NodeSet> Core::AllNodeSets() const {
  std::vector<v1::NodeSet> sets;
  sets.reserve(state_->sets.size());
  for (const auto& [name, set] : state_->sets) sets.push_back(ViewSet(*state_, set));
  return sets;
}

Repeated<v1::Node> Core::GetNodes(const std::vector<std::string>& names) const {
  return ViewNodes(*state_, names);
}

std::optional<NodeStatus> Core::StatusOf(const std::string& node) const {
  const Node* found = Find(state_->nodes, node);
  if (found == nullptr) return std::nullopt;
  return head::StatusOf(*state_, *found);
}

bool Core::AwaitsFirstAgent() const { return head::AwaitsFirstAgent(*state_); }

std::map<std::string, NodeStatus> Core::StatusOfAll() const {
  std::map<std::string, NodeStatus> all;
  for (const auto& [name, node] : state_->nodes) all.emplace(name, head::StatusOf(*state_, node));
  return all;
}

std::vector<std::string> Core::NodesUnawareOf(const Held& hold) const {
  return NodesBehind(*state_, hold.node_set.name(), hold.terms_version);
}

absl::StatusOr<std::optional<Query>> Core::PlanListJobs(const v1::ListJobsRequest& request) const {
  return head::PlanListJobs(*state_, request);
}

absl::StatusOr<v1::ListJobsResponse> Core::ListJobs(const v1::ListJobsRequest& request,
                                                    const Page& history) const {
  return head::ListJobs(*state_, request, history);
}

absl::StatusOr<v1::ListNodeSetsResponse> Core::ListNodeSets(
    const v1::ListNodeSetsRequest& request) const {
  return head::ListNodeSets(*state_, request);
}

absl::StatusOr<v1::ListNodesResponse> Core::ListNodes(const v1::ListNodesRequest& request) const {
  return head::ListNodes(*state_, request);
}

absl::StatusOr<v1::ListTokensResponse> Core::ListTokens(
    const v1::ListTokensRequest& request) const {
  return state_->tokens.List(request);
}

absl::StatusOr<v1::ListCertificatesResponse> Core::ListCertificates(
    const v1::ListCertificatesRequest& request) const {
  return state_->keys.List(request);
}

size_t Core::connected_agents() const { return state_->links.size(); }

const wire::HeadRecord& Core::record() const { return *state_->record; }

const EventLog& Core::events() const { return state_->events; }

const Journal& Core::journal() const { return state_->journal; }

const State& Core::inspect() const { return *state_; }

absl::Status Core::CheckInvariants() const { return head::CheckInvariants(*state_); }

absl::Status Core::CheckStored(const Records& records) const {
  return head::CheckStored(*state_, records);
}

}  // namespace allstop::head
