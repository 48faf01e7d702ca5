// The head's core beside a store that a test can make hang or fail.
#include "common/base/version.h"
#include "common/model/policy.h"
#include "gmock/gmock.h"
#include "head/core/backup.h"
#include "head/core/core.h"
#include "head/core/state.h"
#include "tests/sim/select.h"

namespace allstop::head {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

constexpr char kAdmin[] = "admin";
constexpr char kNode[] = "node1";

wire::PartReport Report(const std::string& id, v1::Part::Outcome outcome) {
  wire::PartReport report;
  report.set_job_id(id);
  report.set_outcome(outcome);
  report.mutable_job()->mutable_spec()->add_nodes(kNode);
  report.mutable_receipt()->mutable_start_time()->set_seconds(1);
  return report;
}

class HeadHistory : public testing::Test {
 protected:
  HeadHistory() {
    Restart();
    v1::CreateNodeSetRequest request;
    request.mutable_node_set()->set_name("set");
    request.mutable_node_set()->add_members()->set_name(kNode);
    EXPECT_TRUE(core_.CreateNodeSet(kAdmin, request).ok());
    Hello({});
  }

  void Restart() {
    core_ = Core({});
    core_.SetTime(now_);
    EXPECT_TRUE(core_.Load(records_, "store").ok());
    queue_.clear();
    Flush();
  }

  // Carries out effects until there are no more, or the store hangs.
  void Flush() {
    for (;; queue_.pop_front()) {
      const Effects effects = core_.TakeEffects();
      for (const auto& [link, message] : effects.sends) sent_.push_back(message);
      if (effects.read) queue_.emplace_back([this, query = *effects.read] { Read(query); });
      if (effects.write) queue_.emplace_back([this, changes = *effects.write] { Write(changes); });
      EXPECT_EQ(core_.CheckInvariants(), absl::OkStatus());
      if (hangs_ || queue_.empty()) return;
      queue_.front()();
    }
  }

  void Read(const Query& query) {
    if (reads_fail_) return core_.OnRead(absl::UnavailableError("I/O error"));
    core_.OnRead(Select(records_, query));
  }

  void Write(const Changes& changes) {
    for (const auto& [key, value] : changes) {
      records_.erase(key);
      if (value) records_[key] = *value;
    }
    core_.OnWritten(absl::OkStatus());
  }

  void Pass(absl::Duration time) {
    for (; time > absl::ZeroDuration(); time -= AwakeClock::kTick) {
      now_ = {now_.boot + AwakeClock::kTick, now_.wall + AwakeClock::kTick};
      core_.SetTime(now_);
      core_.Tick();
      Flush();
    }
  }

  void Receive(const wire::LinkRequest& message) {
    core_.OnLinkMessage(link_, kNode, message);
    Flush();
  }

  void Hello(const std::vector<wire::PartReport>& reports) {
    wire::LinkRequest message;
    wire::Hello& hello = *message.mutable_hello();
    *hello.mutable_version() = OwnVersion();
    hello.set_node(kNode);
    hello.set_store_id("store");
    hello.mutable_incarnation()->set_boot_id("boot");
    hello.mutable_incarnation()->set_state_id("state");
    for (const wire::PartReport& report : reports) *hello.add_reports() = report;
    ++link_;
    Receive(message);
  }

  // The kinds of message with which the head answers a heartbeat.
  std::vector<std::string> Heartbeat() {
    sent_.clear();
    wire::LinkRequest message;
    message.mutable_heartbeat();
    Receive(message);
    return Sent();
  }

  // The same, for all that has been sent since the last heartbeat.
  std::vector<std::string> Sent() const {
    std::vector<std::string> kinds;
    for (const wire::LinkResponse& answer : sent_) {
      if (answer.has_renewal()) kinds.emplace_back("renewal");
      if (answer.order().has_cancel()) kinds.push_back("cancel " + answer.order().job_id());
    }
    return kinds;
  }

  template <typename Request>
  auto WithJob(const std::string& id, Request request) {
    const LookUpId look_up = core_.BeginLookUp({id});
    Flush();
    EXPECT_EQ(core_.ResultOf(look_up), absl::OkStatus());
    auto result = request();
    core_.EndLookUp(look_up);
    Flush();
    return result;
  }

  absl::Status Start(const std::string& id) {
    v1::RunJobRequest request;
    request.set_job_id(id);
    request.set_request_id(absl::StrCat(++requests_));
    request.mutable_spec()->add_nodes(kNode);
    request.mutable_command()->add_argv("work");
    return WithJob(id, [&] { return core_.RunJob(kAdmin, request).status(); });
  }

  Cancelled Cancel(const std::string& id) {
    v1::CancelJobsRequest request;
    request.add_job_ids(id);
    return WithJob(id, [&] { return core_.CancelJobs(kAdmin, request).value(); });
  }

  void Finish(const std::string& id) {
    EXPECT_EQ(Start(id), absl::OkStatus());
    Cancel(id);
    wire::LinkRequest message;
    *message.mutable_report() = Report(id, v1::Part::VERIFIED);
    Receive(message);
  }

  std::vector<std::string> UnsearchedNodes() {
    v1::CancelJobsRequest request;
    (*request.mutable_label_selector())["a"] = "b";
    return core_.CancelJobs(kAdmin, request).value().unsearched_nodes;
  }

  bool InMemory(const std::string& id) const {
    return core_.inspect().jobs.InMemory(id) != nullptr;
  }

  Core core_{Settings()};
  Instant now_{absl::Hours(1), absl::FromUnixSeconds(1'800'000'000)};
  Records records_;
  bool hangs_ = false;
  bool reads_fail_ = false;
  std::deque<std::function<void()>> queue_;
  std::vector<wire::LinkResponse> sent_;
  LinkId link_ = 0;
  int requests_ = 0;
};

TEST_F(HeadHistory, AFinishedJobLeavesMemoryAndItsIdStaysTaken) {
  Finish("job");
  Pass(absl::Seconds(1));
  EXPECT_FALSE(InMemory("job"));
  EXPECT_FALSE(records_.contains("job/job") || records_.contains("part/job/node1"));
  EXPECT_TRUE(absl::IsAlreadyExists(Start("job")));
  const v1::Job job = WithJob("job", [&] { return core_.GetJob("job").value(); });
  EXPECT_EQ(job.state(), v1::Job::CANCELLED);
  EXPECT_EQ(job.parts(0).outcome(), v1::Part::VERIFIED);
  Pass(AwakeClock::kTick);
  EXPECT_FALSE(InMemory("job"));
}

TEST_F(HeadHistory, AJobStaysInMemoryUntilItsMoveIsStored) {
  Finish("job");
  hangs_ = true;
  Pass(absl::Seconds(10));
  EXPECT_TRUE(InMemory("job"));
  hangs_ = false;
  Pass(absl::Seconds(1));
  EXPECT_FALSE(InMemory("job"));
}

TEST_F(HeadHistory, TheCancelOfAnUnknownIdSticksAfterItHasLeftMemory) {
  EXPECT_THAT(Cancel("job").unknown_ids, ElementsAre("job"));
  Pass(absl::Seconds(1));
  EXPECT_EQ(core_.inspect().tombstones.For("job"), nullptr);
  EXPECT_EQ(ReasonOf(Start("job")), reason::kJobCancelled);
}

TEST_F(HeadHistory, NamingAnIdWithoutALookUpIsAFailedCheck) {
  EXPECT_DEATH(core_.GetJob("job").IgnoreError(), "Knows");
}

TEST_F(HeadHistory, AFailedReadIsNotTakenForAnUnknownId) {
  reads_fail_ = true;
  const LookUpId look_up = core_.BeginLookUp({"job"});
  Flush();
  EXPECT_EQ(ReasonOf(core_.ResultOf(look_up).value()), reason::kStoreFailed);
  EXPECT_FALSE(core_.Knows("job"));
}

TEST_F(HeadHistory, AHungStoreDelaysNeitherARenewalNorTheEndOfAnOpenJob) {
  Finish("old");
  Pass(absl::Seconds(1));
  EXPECT_EQ(Start("open"), absl::OkStatus());
  hangs_ = true;
  Cancel("open");
  Hello({Report("old", v1::Part::VERIFIED), Report("open", v1::Part::VERIFIED)});
  EXPECT_TRUE(core_.IsOver("open", /*or_stalled=*/false));
  EXPECT_THAT(Heartbeat(), ElementsAre("renewal"));
}

// By this an agent knows that a start which follows is newer than any cancel by label that it kept.
TEST_F(HeadHistory, AWelcomeIsFollowedByARenewal) {
  Heartbeat();
  Hello({});
  EXPECT_THAT(Sent(), ElementsAre("renewal", "renewal"));
}

TEST_F(HeadHistory, ANodeWithUnreadPartsIsNeitherSearchedNorReusable) {
  hangs_ = true;
  Hello({Report("unknown", v1::Part::OUTCOME_UNSPECIFIED)});
  EXPECT_THAT(UnsearchedNodes(), ElementsAre(kNode));
  EXPECT_FALSE(core_.GetNodes({kNode})[0].reusable());
  EXPECT_THAT(Heartbeat(), ElementsAre("renewal"));

  hangs_ = false;
  Flush();
  EXPECT_THAT(UnsearchedNodes(), IsEmpty());
  EXPECT_EQ(core_.GetJob("unknown").value().state(), v1::Job::RUNNING);
}

TEST_F(HeadHistory, APartThatHasYetToStartGetsNoRenewalAheadOfACancelThatIsUnread) {
  Cancel("job");
  Pass(absl::Seconds(1));
  hangs_ = true;
  wire::PartReport report = Report("job", v1::Part::OUTCOME_UNSPECIFIED);
  report.clear_receipt();
  Hello({report});
  EXPECT_THAT(Heartbeat(), IsEmpty());
  Pass(HeartbeatInterval(DefaultFallbackPolicy()) / 2);
  EXPECT_THAT(Sent(), IsEmpty());
  EXPECT_EQ(core_.LinkOf(kNode), 0);

  hangs_ = false;
  Hello({report});
  EXPECT_THAT(Sent(), Contains("cancel job"));
}

TEST_F(HeadHistory, AnUnknownPartMayStartAlthoughItsHeartbeatComesBeforeTheLookUp) {
  hangs_ = true;
  wire::PartReport report = Report("unknown", v1::Part::OUTCOME_UNSPECIFIED);
  report.clear_receipt();
  Hello({report});
  EXPECT_THAT(Heartbeat(), IsEmpty());
  hangs_ = false;
  Flush();
  EXPECT_THAT(Sent(), AllOf(Contains("renewal"), Not(Contains("cancel unknown"))));
}

TEST_F(HeadHistory, APartThatCountsAsGoneIsStoppedAlthoughTheStoreCannotBeRead) {
  Finish("old");
  Pass(absl::Seconds(1));
  reads_fail_ = true;
  Hello({Report("old", v1::Part::OUTCOME_UNSPECIFIED)});
  EXPECT_THAT(Heartbeat(), ElementsAre("renewal"));
  Pass(absl::Seconds(1));
  EXPECT_THAT(Sent(), Contains("cancel old").Times(1));
}

TEST_F(HeadHistory, AfterARestoreNoPartIsStoppedForAStoreThatCannotBeRead) {
  ASSERT_TRUE(MarkAsBackup(records_).ok());
  Restart();
  reads_fail_ = true;
  Hello({Report("unknown", v1::Part::OUTCOME_UNSPECIFIED)});
  Heartbeat();
  Pass(absl::Seconds(1));
  EXPECT_THAT(Sent(), Not(Contains("cancel unknown")));
}

TEST_F(HeadHistory, ARestoredNodeStaysUnaccountedIfTheHeadDiesBeforeItsHelloIsRead) {
  ASSERT_TRUE(MarkAsBackup(records_).ok());
  Restart();
  reads_fail_ = true;
  Hello({Report("unknown", v1::Part::OUTCOME_UNSPECIFIED)});
  Restart();
  EXPECT_THAT(UnsearchedNodes(), ElementsAre(kNode));
}

TEST_F(HeadHistory, AListShowsEachJobOnceWhereverItIs) {
  for (const char* id : {"a", "c", "e"}) Finish(id);
  Cancel("tombstone");
  Pass(absl::Seconds(1));
  EXPECT_EQ(Start("b"), absl::OkStatus());
  Finish("d");
  core_.BeginLookUp({"c"});
  Flush();

  std::vector<std::string> ids;
  v1::ListJobsRequest request;
  request.set_page_size(2);
  do {
    Query query = core_.PlanListJobs(request).value().value();
    query.most_records = 1;
    const auto page = core_.ListJobs(request, Select(records_, query)).value();
    for (const v1::Job& job : page.jobs()) ids.push_back(job.id());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  EXPECT_THAT(ids, ElementsAre("a", "b", "c", "d", "e"));
}

}  // namespace
}  // namespace allstop::head
