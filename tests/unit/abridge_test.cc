#include "common/model/abridge.h"

#include "common/model/outcome.h"
#include "gmock/gmock.h"

namespace allstop {
namespace {

v1::Job MakeJob(v1::Part::Outcome outcome, int parts, size_t command_bytes) {
  v1::Job job;
  job.set_id("job");
  job.set_state(IsGone(outcome) ? v1::Job::CANCELLED : v1::Job::CANCELLING);
  job.mutable_command()->add_argv(std::string(command_bytes, 'x'));
  for (int rank = 0; rank < parts; ++rank) {
    v1::Part& part = *job.add_parts();
    part.set_node("node");
    part.set_outcome(outcome);
    part.set_reusable(IsGone(outcome));
    part.mutable_receipt()->set_exit_code(137);
    AddCheck(*part.mutable_receipt(), "processes",
             IsGone(outcome) ? v1::Check::GONE : v1::Check::ALIVE, std::string(1000, 'x'));
  }
  return job;
}

TEST(JobPacker, LeavesWhatFitsAlone) {
  const v1::Job job = MakeJob(v1::Part::VERIFIED, 2, 950'000);
  EXPECT_TRUE(Same(FitJob(job, kUsualAnswerBytes), job));
}

TEST(JobPacker, TakesNothingFromASmallJobForItsNeighboursLongCommands) {
  const v1::Job small = MakeJob(v1::Part::VERIFIED, 2, 10);
  Repeated<v1::Job> jobs;
  JobPacker packer(jobs, kUsualAnswerBytes);
  packer.Add(small);
  for (int i = 0; i < 10; ++i) packer.Add(MakeJob(v1::Part::VERIFIED, 2, 950'000));
  EXPECT_TRUE(Same(jobs[0], small));
  EXPECT_TRUE(jobs[1].abridged());
  EXPECT_FALSE(jobs[1].has_command());
  EXPECT_TRUE(Same(jobs[1].parts(0), small.parts(0)));
  EXPECT_LT(jobs.SpaceUsedExcludingSelfLong(), 100'000);
}

TEST(JobPacker, ExplainsWhatIsLeftBeforeWhatIsGone) {
  const v1::Job stuck = MakeJob(v1::Part::STUCK, 1, 10);
  Repeated<v1::Job> jobs;
  JobPacker packer(jobs, 10'000);
  packer.Add(MakeJob(v1::Part::VERIFIED, 100, 10));
  packer.Add(stuck);
  EXPECT_LE(packer.bytes(), 10'000);
  ASSERT_EQ(jobs[0].parts_size(), 100);
  EXPECT_TRUE(jobs[0].parts(99).reusable());
  EXPECT_EQ(jobs[0].parts(99).receipt().exit_code(), 137);
  EXPECT_TRUE(Same(jobs[1].parts(0), stuck.parts(0)));
}

TEST(JobPacker, AbridgesASummary) {
  v1::Job job = MakeJob(v1::Part::STUCK, 2, 10);
  Summarize(job);
  EXPECT_LT(FitJob(job, 0).ByteSizeLong(), 200);
}

TEST(Summarize, KeepsSurvivorsApartFromDoubts) {
  v1::Job job = MakeJob(v1::Part::STUCK, 2, 10);
  job.mutable_parts(0)->mutable_receipt()->mutable_checks(0)->set_result(v1::Check::UNKNOWN);
  Summarize(job);
  ASSERT_EQ(job.part_groups_size(), 2);
  EXPECT_TRUE(HasSurvivors(v1::Part::STUCK, job.part_groups(1).first().receipt()));
}

TEST(JobPacker, StillTellsOfSurvivorsWithoutAnyRoom) {
  const v1::Job job = FitJob(MakeJob(v1::Part::STUCK, 100, 10), 0);
  EXPECT_TRUE(job.abridged());
  EXPECT_LT(job.ByteSizeLong(), 5000);
  ASSERT_EQ(job.parts_size(), 100);
  EXPECT_TRUE(HasSurvivors(job.parts(99).outcome(), job.parts(99).receipt()));
}

}  // namespace
}  // namespace allstop
