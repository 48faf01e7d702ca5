#include <string>

#include "agent/keeper/core/keeper_core.h"
#include "common/model/holders.h"
#include "common/model/resources.h"
#include "common/model/unmatched.h"
#include "gmock/gmock.h"
#include "tests/unit/scripted_keeper.h"

namespace allstop::agent {
namespace {

using ::testing::AnyOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Check = v1::Check;

wire::TrackedResource ByHand(const std::string& name) {
  wire::TrackedResource tracked;
  if (name == "hooks") {
    tracked.mutable_resource()->mutable_hooks()->set_kill("true");
  } else {
    *tracked.mutable_resource() = ParseResource(name).value();
  }
  tracked.mutable_exec_context();
  return tracked;
}

wire::TrackedResource ByShim(const std::string& name, bool in_hook = false) {
  wire::TrackedResource tracked = ByHand(name);
  tracked.add_program("cli");
  if (in_hook) tracked.mutable_exec_context()->add_environment("ALLSTOP_HOOK=1");
  return tracked;
}

class KeeperResourcesTest : public ScriptedKeeper {
 protected:
  void Attach(std::initializer_list<wire::TrackedResource> batch) {
    wire::JobSocketRequest request;
    request.mutable_attach()->mutable_tracked()->Add(batch.begin(), batch.end());
    ASSERT_EQ(core_->OnAttachment({}, *request.mutable_attach()), absl::OkStatus());
    core_->Defer(/*connection=*/1, request);
    Round();
  }

  void RunCommandWith(const std::string& resource) {
    *setup_.mutable_command()->add_resources() = ByHand(resource).resource();
    Restart({});
    core_->OnPrepared({});
    Round();
  }

  void HeadNotesOffNode() {
    wire::KeeperOrder order;
    order.set_off_node_noted(true);
    core_->OnOrder(order);
    Round();
  }
};

TEST_F(KeeperResourcesTest, WarnsOfANameUntilALookFindsAMatch) {
  const std::string warning = UnmatchedWarning(ByHand("docker:web").resource());
  Attach({ByHand("docker:web")});
  Answer("docker:web", Check::RESULT_UNSPECIFIED, {warning});
  EXPECT_THAT(receipt().warnings(), ElementsAre(warning));
  Replace();
  RunUntil(1);
  Answer("docker:web", absl::DeadlineExceededError("the engine hangs"));
  EXPECT_THAT(receipt().warnings(), ElementsAre(warning));
  RunUntil(2);
  Answer("docker:web", Check::RESULT_UNSPECIFIED);
  EXPECT_THAT(receipt().warnings(), IsEmpty());
  RunUntil(100);
  EXPECT_THAT(Done(),
              ElementsAre("0 ATTACH docker:web", "1s WATCH docker:web", "2s WATCH docker:web"));
}

TEST_F(KeeperResourcesTest, ANewKeeperRepeatsAFirstLookThatHasNotEnded) {
  Attach({ByHand("docker:web")});
  Replace();
  Round();
  Answer("docker:web", Check::RESULT_UNSPECIFIED);
  Replace();
  RunUntil(100);
  EXPECT_THAT(Done(), ElementsAre("0 ATTACH docker:web", "0 ATTACH docker:web"));
}

TEST_F(KeeperResourcesTest, AShimsCallBringsForwardTheNextLookForAMatch) {
  const std::string warning = UnmatchedWarning(ByHand("docker:web").resource());
  Attach({ByHand("docker:web")});
  Answer("docker:web", Check::RESULT_UNSPECIFIED, {warning});
  for (const int seconds : {1, 2, 4, 8}) {
    RunUntil(seconds);
    Answer("docker:web", Check::RESULT_UNSPECIFIED, {warning});
  }
  Done();
  Attach({ByShim("docker:label=part")});
  RunUntil(9);
  EXPECT_THAT(Done(), ElementsAre("9s WATCH docker:web"));
}

TEST_F(KeeperResourcesTest, GoneCountsOnlyFromARunThatBeganAfterTheProcessesWereGone) {
  Attach({ByShim("docker:web")});
  Stop("TERM", 10);
  Round();
  cgroup_populated_ = false;
  Round();
  Answer("docker:web", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::PENDING);
  Answer("docker:web", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_THAT(Done(), ElementsAre("0 TERM", "0 SIGNAL docker:web", "0 SIGNAL docker:web, settled"));
}

TEST_F(KeeperResourcesTest, AFailedCheckIsNoEvidenceButLetsLaterResourcesBeChecked) {
  Attach({ByShim("docker:web"), ByShim("docker:db")});
  Stop("TERM", 0);
  Round();
  Answer("docker:web", absl::DeadlineExceededError("no answer"));
  Answer("docker:db", Check::GONE);
  Answer("docker:db", Check::GONE);
  RunUntil(61);
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  EXPECT_EQ(receipt().checks(1).result(), Check::UNKNOWN);
  EXPECT_EQ(receipt().checks(2).result(), Check::GONE);
  Answer("docker:web", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
}

TEST_F(KeeperResourcesTest, ADeviceIsCheckedAgainOnceWorkThatWasUnknownIsGone) {
  Attach({ByShim("docker:web"), ByShim("gpu:0")});
  Stop("TERM", 0);
  Round();
  Answer("gpu:0", Check::GONE);
  Answer("docker:web", absl::DeadlineExceededError("no answer"));
  Answer("gpu:0", Check::GONE);
  Answer("gpu:0", Check::GONE);
  RunUntil(61);
  EXPECT_EQ(receipt().checks(2).result(), Check::GONE);
  Answer("docker:web", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  Answer("gpu:0", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
}

TEST_F(KeeperResourcesTest, SoAreHooks) {
  Attach({ByShim("docker:web"), ByShim("hooks")});
  Stop("TERM", 0);
  Round();
  Answer("docker:web", absl::DeadlineExceededError("no answer"));
  Answer("hooks", Check::GONE);
  Answer("hooks", Check::GONE);
  RunUntil(61);
  EXPECT_EQ(receipt().checks(2).result(), Check::GONE);
  Answer("docker:web", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  Answer("hooks", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
}

TEST_F(KeeperResourcesTest, ASlowSignalDoesNotPutOffTheKill) {
  Attach({ByShim("docker:web")});
  Stop("TERM", 10);
  RunUntil(10);
  EXPECT_THAT(Done(),
              ElementsAre("0 TERM", "0 SIGNAL docker:web", "10s KILL",
                          "10s end the helper of docker:web", "10s KILL docker:web, settled"));
}

TEST_F(KeeperResourcesTest, ClaimsAreSurveyedWhileTheProcessesStillLive) {
  Attach({ByShim("gpu:0")});
  Stop("TERM", 0);
  Round();
  EXPECT_THAT(Done(), ElementsAre("0 SURVEY gpu:0"));
  RunUntil(1);
  EXPECT_THAT(Done(), ElementsAre("500ms KILL"));
}

TEST_F(KeeperResourcesTest, WhatAHookMakesOrLeavesIsEndedAfterTheHook) {
  Attach({ByShim("hooks")});
  Stop("TERM", 0);
  Round();
  Attach({ByShim("docker:upload", /*in_hook=*/true)});
  has_leftovers_ = true;
  EXPECT_THAT(Done(), ElementsAre("0 KILL", "0 KILL hooks, settled"));
  Answer("hooks", Check::GONE);
  EXPECT_THAT(Done(), ElementsAre("0 kill the leftovers", "0 KILL docker:upload"));
  Answer("docker:upload", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::PENDING);
  Answer("docker:upload", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
}

TEST_F(KeeperResourcesTest, ASuccessorThatMissesTheRecordIsStuckAtOnce) {
  Attach({ByShim("docker:web")});
  record_ = absl::NotFoundError("no record");
  Replace();
  Stop("TERM", 0);
  Round();
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  EXPECT_THAT(receipt().checks(1).detail(), HasSubstr("was lost with its keeper"));
}

TEST_F(KeeperResourcesTest, ARebootEndsProcessesAndClaimsButNotContainers) {
  Attach({ByShim("docker:web"), ByShim("gpu:0")});
  setup_.set_rebooted(true);
  Replace();
  Stop("TERM", 0);
  Round();
  EXPECT_THAT(Done(), ElementsAre("0 KILL docker:web, settled"));
  Answer("docker:web", Check::GONE);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
}

class HooksWithoutCgroupTest : public KeeperResourcesTest {
 protected:
  HooksWithoutCgroupTest() {
    setup_.clear_cgroup();
    setup_.set_boot_id("this");
    Restart({});
    Attach({ByHand("hooks")});
    Answer("hooks", Check::RESULT_UNSPECIFIED);
  }

  void ExpectDoubtAfterTakingOver(const wire::KeeperStatus& earlier) {
    Restart(earlier);
    core_->TakeOver(record_, Leftovers::Group::kImpossible);
    cgroup_populated_ = false;
    Stop("TERM", 0);
    Round();
    Answer("hooks", Check::GONE);
    EXPECT_THAT(receipt().DebugString(), HasSubstr("keeper that ran the hooks"));
    EXPECT_NE(outcome(), v1::Part::VERIFIED);
  }
};

TEST_F(HooksWithoutCgroupTest, TheSecondKeeperAfterARebootDoubtsWhatTheyLeft) {
  Stop("TERM", 0);
  Round();
  wire::KeeperStatus earlier = core_->status();
  earlier.set_boot_id("this");
  setup_.set_rebooted(true);
  ExpectDoubtAfterTakingOver(earlier);
}

TEST_F(HooksWithoutCgroupTest, SoDoesOneWhosePredecessorCouldNotStoreItsLadder) {
  setup_.set_was_ending(true);
  ExpectDoubtAfterTakingOver(wire::KeeperStatus(core_->status()));
}

TEST_F(KeeperResourcesTest, ACommandWhoseStartWasLostHasHandedNothingOver) {
  core_->OnCommandEnded(std::nullopt);
  ASSERT_FALSE(receipt().has_start_time());
  EXPECT_FALSE(HasHandedOver(receipt()));
}

TEST_F(KeeperResourcesTest, AShimIsAnsweredOnlyOnceItsResourceIsOnDisk) {
  on_disk_ = false;
  Attach({ByShim("docker:web")});
  EXPECT_THAT(replies_, IsEmpty());
  on_disk_ = true;
  Round();
  on_disk_ = false;
  Attach({ByShim("docker:db")});
  RunUntil(5);
  EXPECT_THAT(replies_, ElementsAre("ok", HasSubstr("cannot write")));
}

TEST_F(KeeperResourcesTest, AResourceBeyondTheNodeWaitsUntilTheHeadKnows) {
  Attach({ByShim("slurm-step:1.0")});
  RunUntil(25);
  HeadNotesOffNode();
  EXPECT_THAT(replies_, ElementsAre("wait", "wait", "ok"));
}

TEST_F(KeeperResourcesTest, OneFailedFirstLookRejectsTheWholeBatch) {
  Attach({ByHand("docker:web"), ByHand("docker:db")});
  Answer("docker:web", Check::ALIVE);
  EXPECT_THAT(receipt().resources(), IsEmpty());
  Answer("docker:db", Check::UNKNOWN);
  EXPECT_THAT(Done(), ElementsAre("0 ATTACH docker:web", "0 ATTACH docker:db", "0 FORGO docker:web",
                                  "0 FORGO docker:db"));
  Answer("docker:web", Check::GONE);
  Answer("docker:db", Check::GONE);
  EXPECT_THAT(replies_, ElementsAre(HasSubstr("cannot follow docker:db")));
  EXPECT_THAT(record_->tracked(), IsEmpty());
}

TEST_F(KeeperResourcesTest, AConfinedCallerGetsNothingRunOutside) {
  Sender sender;
  sender.caller.set_confined(true);
  wire::Attachment attachment;
  *attachment.add_tracked() = ByShim("docker:web");
  EXPECT_EQ(core_->OnAttachment(sender, attachment), absl::OkStatus());
  ASSERT_EQ(receipt().resources_size(), 1);
  EXPECT_THAT(receipt().resources(0).unfollowed().description(), HasSubstr("from another PID"));
  EXPECT_THAT(attachment.tracked(0).exec_context().environment(), IsEmpty());
  *attachment.add_tracked() = ByHand("hooks");
  EXPECT_FALSE(core_->OnAttachment(sender, attachment).ok());
}

TEST_F(KeeperResourcesTest, ACommandStartsOnlyOnceItsResourcesAreOnDisk) {
  on_disk_ = false;
  RunCommandWith("docker:web");
  Answer("docker:web", Check::ALIVE);
  RunUntil(3);
  on_disk_ = true;
  Round();
  EXPECT_THAT(Done(), ElementsAre("0 ATTACH docker:web", "3s start the command"));
}

TEST_F(KeeperResourcesTest, ACommandThatIsCancelledBeforeItStartsLeavesItsResourcesAlone) {
  cgroup_populated_ = false;
  RunCommandWith("docker:web");
  Stop("TERM", 0);
  Round();
  Answer("docker:web", Check::ALIVE);
  EXPECT_THAT(Done(), ElementsAre("0 ATTACH docker:web", "0 end the helper of docker:web",
                                  "0 FORGO docker:web"));
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
}

TEST_F(KeeperResourcesTest, SoDoesTheSuccessorOfAKeeperWhoseCommandNeverRan) {
  RunCommandWith("docker:web");
  Answer("docker:web", Check::ALIVE);
  core_->OnCommandNeverRan(127, "no such program");
  Round();
  Replace();
  cgroup_populated_ = false;
  RunUntil(100);
  EXPECT_THAT(Done(), Not(Contains(AnyOf(HasSubstr("SIGNAL docker"), HasSubstr("KILL docker")))));
}

TEST_F(KeeperResourcesTest, OnlyTheFirstSudoWaitsForTheDiskAndNoneIsRefused) {
  on_disk_ = false;
  for (const int time : {0, 5}) {
    wire::JobSocketRequest request;
    request.mutable_attach()->set_used_sudo(true);
    ASSERT_EQ(core_->OnAttachment({}, *request.mutable_attach()), absl::OkStatus());
    core_->Defer(/*connection=*/1, request);
    Round();
    EXPECT_EQ(replies_.size(), time == 0 ? 0 : 2);
    RunUntil(time + 5);
  }
  EXPECT_THAT(replies_, ElementsAre("ok", "ok"));
}

TEST_F(KeeperResourcesTest, TheEndOfTheGraceDoesNotCutOffTheLastCheckOfADevice) {
  Attach({ByShim("gpu:0")});
  Stop("TERM", 1);
  Round();
  cgroup_populated_ = false;
  Done();
  Answer("gpu:0", Check::GONE);
  RunUntil(2);
  EXPECT_THAT(Done(), testing::AllOf(testing::Contains("0 SIGNAL gpu:0, settled"),
                                     testing::Each(testing::Not(testing::HasSubstr("end the")))));
}

TEST_F(KeeperResourcesTest, AReaperIsRefusedIfThePartEndsBeforeItIsOnDisk) {
  setup_.mutable_caller();
  Restart({});
  on_disk_ = false;
  wire::JobSocketRequest request;
  request.mutable_reaper();
  core_->OnStarted({now_, {}}, /*leader_pid=*/-1, /*leader_start_ticks=*/1);
  core_->Defer(/*connection=*/1, request);
  Round();
  Stop("TERM", 10);
  on_disk_ = true;
  Round();
  EXPECT_THAT(replies_, ElementsAre("the part has been ended"));
}

TEST(Bypasses, ALauncherThatIsCutOffDuringALookHasNotReturned) {
  const wire::KeeperSetup setup;
  v1::Receipt receipt;
  KeeperTasks tasks;
  ResourceList resources(receipt, tasks);
  Bypasses bypasses(setup, resources, tasks);
  const ProcessTask look{ProcessTask::Tree::kPart, ProcessTask::Action::kFindPastShims};
  ProcessReport both;
  both.past_shims["ssh"].Add()->set_id(1);
  both.past_shims["ssh"].Add()->set_id(2);
  bypasses.OnReport(look, both);
  both.cut_off = {2};
  bypasses.OnReport(look, both);
  for (int i = 0; i < 3; ++i) bypasses.OnReport(look, {});

  const Repeated<wire::Launch>& doubted = resources.entries().at(0).tracked.launches();
  ASSERT_EQ(doubted.size(), 1);
  EXPECT_EQ(doubted[0].id(), 2);
}

}  // namespace
}  // namespace allstop::agent
