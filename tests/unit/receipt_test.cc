#include "cli/output/receipt.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/model/outcome.h"
#include "gtest/gtest.h"

namespace allstop::cli {
namespace {

v1::Job CancelledOn(int nodes) {
  v1::Job job;
  job.set_id("train");
  job.set_state(v1::Job::CANCELLED);
  *job.mutable_cause() =
      MakeCause(v1::Cause::REQUESTED, "", "over\x1b[2J budget", absl::UnixEpoch());
  job.mutable_cause()->set_actor("admin");
  for (int i = 1; i <= nodes; ++i) {
    v1::Part& part = *job.add_parts();
    part.set_node(absl::StrCat("gpu", absl::Dec(i, absl::kZeroPad4)));
    part.set_outcome(v1::Part::VERIFIED);
    part.set_reusable(true);
    v1::Receipt& receipt = *part.mutable_receipt();
    receipt.set_signal("TERM");
    receipt.set_signalled_count(2);
    receipt.mutable_signal_time()->set_seconds(10);
    *receipt.mutable_gone_time() = ToProto(absl::FromUnixMillis(10'000 + i));
    receipt.set_memory_released_bytes(1 << 30);
  }
  return job;
}

void MakeStuck(v1::Job& job, int index) {
  job.set_state(v1::Job::CANCELLING);
  v1::Part& part = *job.mutable_parts(index);
  part.set_outcome(v1::Part::STUCK);
  part.set_reusable(false);
  part.mutable_receipt()->set_survivor_count(1);
  v1::Process& survivor = *part.mutable_receipt()->add_survivors();
  survivor.set_pid(42);
  survivor.set_name("python");
  survivor.set_state("D");
  survivor.set_wait_channel("nfs_wait");
}

TEST(Receipt, PutsWhatIsNotGoneFirst) {
  v1::Job job = CancelledOn(1000);
  MakeStuck(job, 16);
  EXPECT_EQ(Receipt(job), R"(train is CANCELLING: NOT gone on 1 of 1000 nodes
  gpu0017                   STUCK     TERM to 2 processes
  gpu[0001-0016,0018-1000]  VERIFIED  TERM to 1998 processes, gone after 1s, 999 GiB released
  survivor:  gpu0017 pid 42 (python), state D, waiting in nfs_wait
  cause:     cancelled by admin: over\x1b[2J budget
  reusable:  gpu[0001-0016,0018-1000]
)");
}

TEST(Receipt, FitsAScreenHoweverScatteredTheOutcomes) {
  v1::Job job = CancelledOn(1000);
  for (int i = 0; i < 1000; i += 3) {
    MakeStuck(job, i);
    job.mutable_parts(i)->set_node_problem(absl::StrCat("problem ", i));
  }
  const std::vector<std::string> lines = absl::StrSplit(Receipt(job), '\n');
  EXPECT_LE(lines.size(), 30);
  for (const std::string& line : lines) EXPECT_LE(line.size(), 120) << line;
}

}  // namespace
}  // namespace allstop::cli
