#include "common/model/abridge.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <vector>

#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/resource_kinds.h"

namespace allstop {
namespace {

constexpr size_t kBulky = 1024;

template <typename Change>
void ChangeParts(v1::Job& job, Change change) {
  for (v1::Part& part : *job.mutable_parts()) change(part);
  for (v1::PartGroup& group : *job.mutable_part_groups()) change(*group.mutable_first());
}

template <typename Change>
void ChangeReceipts(v1::Job& job, Change change) {
  ChangeParts(job, [&](v1::Part& part) {
    if (part.has_receipt()) change(*part.mutable_receipt(), part.outcome());
  });
  for (v1::OffNodePart& part : *job.mutable_off_node_parts()) {
    if (part.has_receipt()) change(*part.mutable_receipt(), part.outcome());
  }
}

void KeepExitCode(v1::Receipt& receipt) {
  v1::Receipt brief;
  if (receipt.has_exit_code()) brief.set_exit_code(receipt.exit_code());
  brief.set_ended_by_itself(receipt.ended_by_itself());
  receipt = std::move(brief);
}

void DropWhatIsLong(v1::Job& job) { DropBulk(job); }

void DropWhatIsSettled(v1::Job& job) {
  job.clear_command();
  if (job.has_spec()) job.mutable_spec()->clear_labels();
  if (job.has_cause()) job.mutable_cause()->clear_reason();
  ChangeReceipts(job, [](v1::Receipt& receipt, v1::Part::Outcome outcome) {
    if (IsGone(outcome)) KeepExitCode(receipt);
  });
}

// The results of checks stay, since they tell what is alive from what is only unconfirmed.
void DropExplanations(v1::Job& job) {
  ChangeReceipts(job, [](v1::Receipt& receipt, v1::Part::Outcome /*outcome*/) {
    Repeated<v1::Check> checks = std::move(*receipt.mutable_checks());
    KeepExitCode(receipt);
    for (v1::Check& check : checks) {
      check.clear_detail();
      check.clear_resource();
      const auto alike = [&](const v1::Check& kept) { return Same(kept, check); };
      if (std::none_of(receipt.checks().begin(), receipt.checks().end(), alike)) {
        *receipt.add_checks() = check;
      }
    }
  });
  ChangeParts(job, [](v1::Part& part) {
    if (part.has_lost()) part.mutable_lost()->clear_reason();
  });
}

void DropFinalParts(v1::Job& job) {
  if (!IsFinal(job.state())) return;
  job.clear_parts();
  job.clear_part_groups();
  job.clear_off_node_parts();
  job.clear_spec();
}

// What a caller wrote itself goes first, then the receipts of what is gone, and then the words of
// the other receipts.
constexpr std::array kSteps = {DropWhatIsLong, DropWhatIsSettled, DropExplanations, DropFinalParts};

// Takes the first `steps`, and returns the job's size in an answer.
size_t Abridge(v1::Job& job, size_t steps) {
  constexpr size_t kTagAndLength = 5;
  const size_t before = job.ByteSizeLong();
  if (steps == 0) return before + kTagAndLength;
  for (size_t step = 0; step < steps; ++step) kSteps.at(step)(job);
  if (job.ByteSizeLong() < before) {
    job.set_abridged(true);
    job = v1::Job(job);  // A cleared field keeps its memory, and a copy does not.
  }
  return job.ByteSizeLong() + kTagAndLength;
}

}  // namespace

bool DropBulk(v1::JobSpec& spec) {
  size_t bytes = 0;
  for (const auto& label : spec.labels()) bytes += label.first.size() + label.second.size();
  if (bytes > kBulky) spec.clear_labels();
  return bytes > kBulky;
}

bool DropBulk(v1::Receipt& receipt) {
  bool dropped = false;
  for (v1::Resource& resource : *receipt.mutable_resources()) {
    const auto abridge = KindOf(resource).abridge;
    if (abridge == nullptr) continue;
    const size_t before = resource.ByteSizeLong();
    abridge(resource);
    dropped = dropped || resource.ByteSizeLong() < before;
  }
  return dropped;
}

bool DropBulk(v1::Job& job) {
  bool dropped = job.command().ByteSizeLong() > kBulky;
  if (dropped) job.clear_command();
  if (job.has_spec()) dropped = DropBulk(*job.mutable_spec()) || dropped;
  ChangeReceipts(job, [&](v1::Receipt& receipt, v1::Part::Outcome /*outcome*/) {
    dropped = DropBulk(receipt) || dropped;
  });
  return dropped;
}

void Summarize(v1::Job& job) {
  std::map<std::tuple<int, bool, int, bool, bool>, size_t> index;
  std::vector<std::vector<std::string>> nodes;
  for (v1::Part& part : *job.mutable_parts()) {
    const auto [entry, added] =
        index.try_emplace({part.outcome(), HasSurvivors(part.outcome(), part.receipt()),
                           part.power(), part.reusable(), part.fence_pending()},
                          nodes.size());
    if (added) {
      nodes.emplace_back();
      *job.add_part_groups()->mutable_first() = part;
    }
    nodes[entry->second].push_back(std::move(*part.mutable_node()));
  }
  job.clear_parts();
  for (size_t i = 0; v1::PartGroup & group : *job.mutable_part_groups()) {
    group.set_count(static_cast<int>(nodes[i].size()));
    group.set_nodes(FoldHosts(nodes[i++]));
  }
}

void JobPacker::Add(v1::Job job) {
  bytes_ += Abridge(job, steps_);
  jobs_.Add(std::move(job));
  while (steps_ < kSteps.size() &&
         bytes_ > (kSteps.at(steps_) == DropFinalParts ? kLargestAnswerBytes : room_)) {
    ++steps_;
    bytes_ = 0;
    for (v1::Job& added : jobs_) bytes_ += Abridge(added, steps_);
  }
}

v1::Job FitJob(v1::Job job, size_t room) {
  Repeated<v1::Job> jobs;
  JobPacker(jobs, room).Add(std::move(job));
  return std::move(jobs[0]);
}

}  // namespace allstop
