// Fitting jobs into an answer. One job may be over a megabyte, and one request may name thousands.
#pragma once

#include <cstddef>

#include "allstop/v1/job.pb.h"
#include "common/base/protos.h"

namespace allstop {

// Leaves room for an answer's other fields, within the 4 MiB that gRPC's clients take by default.
inline constexpr size_t kUsualAnswerBytes = (size_t{4} << 20) - (size_t{256} << 10);
// For a job that is asked for by itself. Our own clients take 64 MiB.
inline constexpr size_t kLargestAnswerBytes = size_t{48} << 20;

// These drop what a caller has written at length, and say whether there was any: a command or
// labels of over 1 KiB, and the text of hooks.
bool DropBulk(v1::JobSpec& spec);
bool DropBulk(v1::Receipt& receipt);
bool DropBulk(v1::Job& job);

// Replaces the job's parts by their groups.
void Summarize(v1::Job& job);

// Adds jobs to an answer. When they outgrow its room, all of them lose detail, the least needed
// first, and those that lose any are marked `abridged`. Every job keeps its state and exit code,
// and every part its outcome and what it says of its node, so the answer can still be too large.
// Only beyond kLargestAnswerBytes do final jobs lose their parts.
class JobPacker {
 public:
  JobPacker(Repeated<v1::Job>& jobs, size_t room) : jobs_(jobs), room_(room) {}

  void Add(v1::Job job);

  size_t bytes() const { return bytes_; }

 private:
  Repeated<v1::Job>& jobs_;
  size_t room_;
  size_t bytes_ = 0;
  // How many of the steps of abridging have been taken.
  size_t steps_ = 0;
};

// The same, for an answer with one job.
v1::Job FitJob(v1::Job job, size_t room);

}  // namespace allstop
