#include "agent/logs/log_files.h"

#include <random>

#include "agent/logs/log_reading.h"
#include "common/os/files.h"
#include "gtest/gtest.h"
#include "tests/unit/scratch.h"

namespace allstop::agent {
namespace {

// Whatever the writes and however often the writer is replaced, what can be read is the newest part
// of what was written, between half the limit and all of it.
TEST(LogFiles, KeepTheNewestOutputWithinTheLimit) {
  constexpr size_t kLimit = 1000;
  const Scratch scratch;
  const auto open = [&] {
    return *LogWriter::Open(scratch.path(), v1::LogPosition::STDOUT, kLimit);
  };
  LogWriter writer = open();
  const Fd job = *writer.OpenForJob(std::nullopt);
  LogClock clock;
  std::mt19937 random(4);
  std::string written;
  for (int round = 0; round < 300; ++round) {
    const std::string data(random() % 700, static_cast<char>(random()));
    written += data;
    ASSERT_TRUE(WriteAll(job.get(), data).ok());
    if (random() % 4 == 0) writer = open();
    writer.CopyAll(clock);

    std::string kept;
    wire::LogQuestion question;
    v1::LogPosition& position = *question.mutable_position();
    for (wire::LogAnswer chunk; !(chunk = *ReadLog(scratch.path(), question)).data().empty();) {
      kept += chunk.data();
      position.set_offset(chunk.offset() + static_cast<int64_t>(chunk.data().size()));
    }
    ASSERT_EQ(position.offset(), written.size());
    ASSERT_TRUE(written.ends_with(kept));
    ASSERT_GE(kept.size(), std::min(written.size(), kLimit / 2));
    ASSERT_LE(kept.size(), kLimit);
  }
}

}  // namespace
}  // namespace allstop::agent
