#include "common/os/subprocess.h"

#include <poll.h>

#include "common/os/cgroup.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "gmock/gmock.h"
#include "tests/unit/scratch.h"

namespace allstop {
namespace {

using ::testing::HasSubstr;

TEST(RunProgram, PassesArgumentsInputAndEnvironmentUntouched) {
  const auto result =
      RunProgram({.argv = {"sh", "-c", "cat; echo \"$1 $X\" >&2; exit 3", "sh", "$(no) *"},
                  .environment = {{"X", "y"}},
                  .input = std::string(1 << 20, 'i')});
  ASSERT_TRUE(result.ok()) << result.status();
  EXPECT_EQ(result->output.size(), 1 << 20);
  EXPECT_EQ(result->errors, "$(no) * y\n");
  EXPECT_EQ(result->exit_code, 3);
}

TEST(Child, TellsTheIdThatProcGivesIt) {
  const absl::StatusOr<Child> child = Child::Spawn({.argv = {"true"}});
  ASSERT_TRUE(child.ok());
  pollfd exited{.fd = child->pidfd().get(), .events = POLLIN};
  ASSERT_EQ(poll(&exited, 1, -1), 1);
  const std::optional<ProcessId> id = IdOf(child->pid());
  child->Wait();
  EXPECT_EQ(child->id(), id);
}

TEST(RunProgram, NamesAProgramThatIsMissing) {
  EXPECT_THAT(MessageOf(RunProgram({.argv = {"no-such-program"}}).status()),
              HasSubstr("cannot run 'no-such-program'"));
}

TEST(RunProgram, KillsTheWholeProcessGroupAtTheTimeout) {
  const Scratch scratch;
  const std::string lock = scratch.path() + "/lock";
  const auto result =
      RunProgram({.argv = {"flock", lock, "sleep", "600"}, .timeout = absl::Milliseconds(300)});
  EXPECT_TRUE(absl::IsDeadlineExceeded(result.status()));
  EXPECT_EQ(RunProgram({.argv = {"flock", "-w", "20", lock, "true"}})->exit_code, 0);
}

TEST(RunProgram, StartsNothingOnceProgramsAreForbidden) {
  const Scratch scratch;
  const std::string mark = scratch.path() + "/ran";
  ForbidProgramsAfter(BootNow());
  const absl::Status late = RunProgram({.argv = {"touch", mark}}).status();
  ForbidProgramsAfter(kNever);
  EXPECT_FALSE(late.ok());
  EXPECT_FALSE(Exists(mark));
  EXPECT_TRUE(RunProgram({.argv = {"touch", mark}}).ok());
  EXPECT_TRUE(Exists(mark));
}

TEST(Cgroup, APathOutsideCgroupsIsNeverEmpty) {
  const Scratch scratch;
  const Cgroup missing(scratch.path() + "/job");
  EXPECT_FALSE(missing.Populated().ok());
  EXPECT_FALSE(missing.Kill().ok());
  EXPECT_FALSE(missing.Create().ok());
  EXPECT_FALSE(Cgroup(scratch.path()).Populated().ok());
}

}  // namespace
}  // namespace allstop
