#include "agent/keeper/driver/async_writer.h"

#include <future>
#include "common/os/background.h"

namespace allstop::agent {
namespace {

constexpr std::chrono::milliseconds kFlushPatience(500);

}  // namespace

bool AsyncWriter::Start() {
  if (!started_) started_ = StartThread([this] { loop_.Run(); });
  return started_;
}

void AsyncWriter::Drain() {
  auto drained = std::make_shared<std::promise<void>>();
  const std::future<void> done = drained->get_future();
  loop_.Post([drained] { drained->set_value(); });
  if (started_) done.wait_for(kFlushPatience);
}

void AsyncWriter::Copy(LogWriter log) {
  loop_.Post([this, shared = std::make_shared<LogWriter>(std::move(log))] {
    Output& output = outputs_.emplace_back(Output{std::move(*shared)});
    output.watch =
        loop_.WhenReadable(output.log.source(), [this, &output] { output.log.CopySome(clock_); });
  });
}

void AsyncWriter::FlushLogs() {
  loop_.Post([this] {
    for (Output& output : outputs_) output.log.CopyAll(clock_);
  });
  Drain();
}

void AsyncWriter::Save(std::string path, std::string bytes, Durability durability) {
  loop_.Post([this, path = std::move(path), draft = Draft{std::move(bytes), durability},
              version = ++latest_] {
    drafts_[path] = draft;
    drafted_ = version;
    if (version == latest_) WriteDrafts();  // Otherwise a newer one is right behind.
  });
}

void AsyncWriter::SaveAgain(std::string directory) {
  loop_.Post([this, directory = std::move(directory)] {
    MakeDirectories(directory).IgnoreError();
    for (auto& [path, draft] : drafts_) draft.written = false;
    WriteDrafts();
  });
}

void AsyncWriter::WriteDrafts() {
  bool all_written = true;
  for (auto& [path, draft] : drafts_) {
    draft.written = draft.written || ReplaceFile(path, draft.bytes, 0600, draft.durability).ok();
    all_written = all_written && draft.written;
  }
  if (!all_written) {
    timer_ = loop_.After(absl::Seconds(1), [this] { WriteDrafts(); });
    return;
  }
  saved_ = drafted_;
  caller_.Post([] {});
}

}  // namespace allstop::agent
