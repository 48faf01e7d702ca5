#include <csignal>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/signalling/waves.h"
#include "gmock/gmock.h"

namespace allstop {
namespace {

// The pids are below zero, where no signal could ever reach a process.
class SignalWavesTest : public testing::Test {
 protected:
  SeenProcess& Add(int number, int parent, const std::string& command, bool handles = false) {
    SeenProcess& process = processes_.emplace_back();
    process.pid = -number;
    process.command = absl::StrSplit(command, ' ');
    process.stat = {.name = process.command[0],
                    .state = 'S',
                    .parent = -parent,
                    .thread_count = 1,
                    .caught = handles ? MaskOf(SIGTERM) : 0};
    return process;
  }

  void Exit(int number) {
    std::erase_if(processes_, [&](const SeenProcess& one) { return one.pid == -number; });
  }

  std::string Next(double seconds = 0) {
    const Wave wave = waves_.Next(absl::Seconds(seconds), absl::Seconds(30), processes_);
    std::string text;
    for (const ProcessId& id : wave.stop) absl::StrAppend(&text, "STOP", id.pid, " ");
    for (const ProcessId& id : wave.signal) absl::StrAppend(&text, "TERM", id.pid, " ");
    for (const ProcessId& id : wave.resume) absl::StrAppend(&text, "CONT", id.pid, " ");
    return text + (wave.last ? "last" : "wait");
  }

  std::vector<SeenProcess> processes_;
  SignalWaves waves_{SIGTERM, /*of_ranks=*/false};
};

TEST_F(SignalWavesTest, WithNothingToSaveAllGetItAtOnce) {
  Add(1, 0, "torchrun", /*handles=*/true);
  Add(2, 1, "python train.py");
  EXPECT_EQ(Next(), "TERM-1 TERM-2 last");
}

TEST_F(SignalWavesTest, KnownLaunchersAndWrappersArePassedOver) {
  const std::vector<std::string> line = {
      "uv run",
      "python3 /opt/conda/bin/conda run",
      "python /venv/bin/accelerate launch",
      "python -u -m deepspeed.launcher.launch",
      "python -m torch.distributed.run",
      "python train.py",
  };
  for (int i = 0; i < std::ssize(line); ++i) Add(i + 1, i, line[i], /*handles=*/true);
  EXPECT_EQ(Next(), "TERM-6 wait");
}

TEST_F(SignalWavesTest, AShellThatIsStartingACommandHasNoHandler) {
  Add(1, 0, "sh monitor.sh").stat.blocked = ~SignalMask{0};
  Add(2, 0, "train", /*handles=*/true);
  EXPECT_EQ(Next(), "TERM-2 wait");
}

TEST_F(SignalWavesTest, ALauncherIsStoppedBetweenItsFirstRankAndItsLast) {
  Add(1, 0, "mpirun", /*handles=*/true);
  Add(2, 1, "train", /*handles=*/true);
  Add(3, 1, "train", /*handles=*/true);
  EXPECT_EQ(Next(), "TERM-3 TERM-2 wait");
  Exit(3);
  EXPECT_EQ(Next(1), "STOP-1 wait");
  Exit(2);
  EXPECT_EQ(Next(2), "CONT-1 wait");
  EXPECT_EQ(Next(20), "wait");
  Exit(1);
  EXPECT_EQ(Next(21), "last");
}

TEST_F(SignalWavesTest, ALauncherThatRestartsItsRanksGetsTheSignal) {
  Add(1, 0, "torchrun", /*handles=*/true);
  Add(2, 1, "train", /*handles=*/true);
  EXPECT_EQ(Next(), "TERM-2 wait");
  Exit(2);
  EXPECT_EQ(Next(1), "wait");
  Add(3, 1, "train", /*handles=*/true);
  EXPECT_EQ(Next(2), "TERM-1 TERM-3 last");
}

TEST_F(SignalWavesTest, LoaderWorkersAreNeitherStoppedNorSignalledWhileTheirTrainerLives) {
  Add(1, 0, "python train.py", /*handles=*/true);
  Add(2, 1, "python train.py", /*handles=*/true).stat.caught |=
      MaskOf(SIGBUS) | MaskOf(SIGFPE) | MaskOf(SIGSEGV);
  EXPECT_EQ(Next(), "TERM-1 wait");
  EXPECT_EQ(Next(29), "wait");
  Exit(1);
  EXPECT_EQ(Next(29), "TERM-2 last");
}

TEST_F(SignalWavesTest, ARankOfOpenMpiIsNoLoaderWorker) {
  Add(1, 0, "mpirun", /*handles=*/true);
  Add(2, 1, "python train.py", /*handles=*/true).stat.caught |=
      MaskOf(SIGABRT) | MaskOf(SIGBUS) | MaskOf(SIGFPE) | MaskOf(SIGSEGV);
  EXPECT_EQ(Next(), "TERM-2 wait");
}

TEST_F(SignalWavesTest, ALauncherIsNotStoppedForItsClientsAlone) {
  Add(1, 0, "mpirun", /*handles=*/true);
  Add(2, 1, "train", /*handles=*/true);
  Add(3, 1, "ssh", /*handles=*/true).spared = true;
  EXPECT_EQ(Next(), "TERM-2 wait");
  Exit(2);
  EXPECT_EQ(Next(1), "wait");
}

TEST_F(SignalWavesTest, AnyParentOfSeveralRanksIsStoppedOnceOneHasExited) {
  Add(1, 0, "python spawn.py");
  Add(2, 1, "train", /*handles=*/true);
  Add(3, 1, "train", /*handles=*/true);
  EXPECT_EQ(Next(), "TERM-3 TERM-2 wait");
  Exit(3);
  EXPECT_EQ(Next(1), "STOP-1 wait");
}

TEST_F(SignalWavesTest, ARankThatRank0MayHaveToldLateIsLeftToSave) {
  Add(1, 0, "python train.py", /*handles=*/true);
  Add(2, 1, "python /work/train.py", /*handles=*/true);
  EXPECT_EQ(Next(), "STOP-2 TERM-1 wait");
  EXPECT_EQ(Next(1), "CONT-2 wait");
  Exit(1);
  EXPECT_EQ(Next(14), "wait");
  EXPECT_EQ(Next(15), "TERM-2 wait");
}

TEST_F(SignalWavesTest, TheCommandOfAHandlerThatOnlyWaitsGetsItHalfway) {
  Add(1, 0, "python sweep.py", /*handles=*/true).wait_channel = "do_wait";
  Add(2, 1, "train");
  EXPECT_EQ(Next(), "TERM-1 wait");
  EXPECT_EQ(Next(15), "TERM-2 wait");
}

TEST_F(SignalWavesTest, ATrapKeepsTheReaderOfItsShellsOutput) {
  Add(1, 0, "bash", /*handles=*/true).outputs = {"pipe:[1]"};
  Add(2, 1, "tee").input = "pipe:[1]";
  Add(3, 1, "sleep");
  EXPECT_EQ(Next(), "TERM-1 TERM-3 wait");
}

TEST_F(SignalWavesTest, AClientHoldsTheScriptUntilItsWorkHasEnded) {
  Add(1, 0, "bash");
  Add(2, 1, "srun", /*handles=*/true).spared = true;
  Add(3, 1, "tee");
  EXPECT_EQ(Next(), "STOP-1 wait");
  Exit(2);
  EXPECT_EQ(Next(1), "TERM-1 TERM-3 CONT-1 last");
}

}  // namespace
}  // namespace allstop
