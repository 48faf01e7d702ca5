#include "agent/keeper/core/process_evidence.h"

#include <variant>

#include "agent/keeper/core/service_ending.h"
#include "gtest/gtest.h"

namespace allstop::agent {
namespace {

using Subreaper = ProcessEvidence::Subreaper;

// A tree of which every witness sees nothing.
ProcessEvidence Empty() {
  return {.has_cgroup = true,
          .begun = true,
          .cgroup_populated = false,
          .subreaper = Subreaper::kChildless,
          .has_escapees = false,
          .escapee_cgroups_removed = true,
          .cgroup_still_empty = true};
}

TEST(ProcessEvidenceTest, GoneTakesEveryAnswer) {
  EXPECT_TRUE(Judge(Empty()).gone());
  for (const auto forget : {+[](ProcessEvidence& tree) { tree.cgroup_populated.reset(); },
                            +[](ProcessEvidence& tree) { tree.subreaper.reset(); },
                            +[](ProcessEvidence& tree) { tree.has_escapees.reset(); },
                            +[](ProcessEvidence& tree) { tree.escapee_cgroups_removed.reset(); },
                            +[](ProcessEvidence& tree) { tree.cgroup_still_empty.reset(); }}) {
    ProcessEvidence tree = Empty();
    forget(tree);
    EXPECT_EQ(Judge(tree).result, v1::Check::UNKNOWN);
  }
}

TEST(ProcessEvidenceTest, AnEmptyCgroupIsNotEnoughWhileTheSubreaperHasChildren) {
  ProcessEvidence tree = Empty();
  tree.subreaper = Subreaper::kHasChildren;
  EXPECT_EQ(Judge(tree).result, v1::Check::ALIVE);
  EXPECT_TRUE(Judge(tree).has_escapees);
}

TEST(ProcessEvidenceTest, WithoutASubreaperOnlyASoundSearchCounts) {
  ProcessEvidence tree = Empty();
  tree.subreaper = Subreaper::kLost;
  EXPECT_TRUE(Judge(tree).gone());
  tree.search_failed = true;
  EXPECT_EQ(Judge(tree).result, v1::Check::UNKNOWN);
  EXPECT_FALSE(Judge(tree).permanent);
  tree.search_failed = false;
  tree.has_unmarked = true;
  EXPECT_EQ(Judge(tree).result, v1::Check::UNKNOWN);
  EXPECT_TRUE(Judge(tree).permanent);
  tree.has_escapees = true;
  EXPECT_EQ(Judge(tree).result, v1::Check::ALIVE);
}

TEST(ProcessEvidenceTest, WithNeitherWitnessOnlyTheCallersCgroupProvesAnything) {
  ProcessEvidence tree = Empty();
  tree.has_cgroup = false;
  tree.subreaper = Subreaper::kLost;
  EXPECT_EQ(Judge(tree).result, v1::Check::UNKNOWN);
  EXPECT_TRUE(Judge(tree).permanent);
  tree.has_caller_cgroup = true;
  tree.caller_cgroup_empty = false;
  EXPECT_FALSE(Judge(tree).concluded());
  tree.caller_cgroup_empty = true;
  EXPECT_TRUE(Judge(tree).gone());
}

TEST(ProcessEvidenceTest, DeadMembersCountAsGoneOnlyAfterTheKillAndBelowASubreaper) {
  ProcessEvidence tree = Empty();
  tree.cgroup_populated = true;
  tree.members_unreaped = true;
  EXPECT_EQ(Judge(tree).result, v1::Check::ALIVE);
  tree.killed = true;
  EXPECT_TRUE(Judge(tree).gone());
  tree.subreaper = Subreaper::kLost;
  EXPECT_EQ(Judge(tree).result, v1::Check::UNKNOWN);
}

TEST(ProcessEvidenceTest, ACgroupThatIsOutOfSightIsNeverRemoved) {
  ProcessEvidence tree = Empty();
  tree.cgroup_still_empty.reset();
  EXPECT_EQ(std::get<Question>(Weigh(tree)), Question::kIsCgroupStillEmpty);
  tree.cgroup_out_of_sight = true;
  EXPECT_EQ(std::get<Verdict>(Weigh(tree)).result, v1::Check::UNKNOWN);
}

TEST(ServiceEndingTest, AServiceIsLetGoOnlyIfItsClientStays) {
  using Step = ServiceEnding::Step;
  ServiceEnding shared;
  EXPECT_EQ(shared.Next(absl::Seconds(0), /*in_use=*/true, /*kill=*/true), Step::kWait);
  EXPECT_EQ(shared.Next(absl::Seconds(1), /*in_use=*/true, /*kill=*/true), Step::kLetGo);
  ServiceEnding idle;
  EXPECT_EQ(idle.Next(absl::Seconds(0), /*in_use=*/false, /*kill=*/false), Step::kSignal);
  EXPECT_EQ(idle.Next(absl::Seconds(1), /*in_use=*/true, /*kill=*/false), Step::kWait);
  EXPECT_EQ(idle.Next(absl::Seconds(2), /*in_use=*/true, /*kill=*/true), Step::kKill);
}

}  // namespace
}  // namespace allstop::agent
