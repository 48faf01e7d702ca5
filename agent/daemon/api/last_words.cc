#include "agent/daemon/api/last_words.h"

#include "common/model/outcome.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kUnaskedTime = absl::Seconds(30);
// With 10,000 nodes, these two keep it all below 200 MiB.
constexpr size_t kMostJobsKept = 4;
constexpr size_t kLargestWord = 2048;

}  // namespace

// Where a job has used ssh, or its nodes are still joining, the order of the answers matters.
void LastWords::Keep(const std::string& node, const wire::PartReport& report) {
  const bool last = IsGone(report.outcome()) && report.has_cancel() && report.has_job() &&
                    report.job().spec().num_nodes() < 2 && report.ssh_nodes().empty() &&
                    !report.has_second_look() && !report.left_behind();
  if (!last || report.ByteSizeLong() > kLargestWord) return;
  if (!jobs_.contains(report.job_id())) {
    if (jobs_.size() == kMostJobsKept) return;
    Prolong(report.job_id());
  }
  jobs_.at(report.job_id()).reports[node] = report;
}

const LastWords::ByNode& LastWords::Of(const std::string& job_id) {
  static const auto& none = *new ByNode;
  if (!jobs_.contains(job_id)) return none;
  Prolong(job_id);
  return jobs_.at(job_id).reports;
}

void LastWords::Prolong(const std::string& job_id) {
  jobs_[job_id].expiry = loop_.After(kUnaskedTime, [this, job_id] { jobs_.erase(job_id); });
}

}  // namespace allstop::agent
