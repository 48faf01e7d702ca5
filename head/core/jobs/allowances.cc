#include "head/core/jobs/allowances.h"

#include "common/base/find.h"
#include "common/model/outcome.h"

namespace allstop::head {
namespace {

// These stand for a job's records, events, orders and reports.
constexpr size_t kBytesPerJob = size_t{8} << 10;
constexpr size_t kBytesPerPart = size_t{1} << 10;
// A finished job with no more than this is part of the history, which is kept whole.
constexpr size_t kOrdinaryBytes = size_t{8} << 10;

size_t BytesWritten(const v1::JobSpec& spec, const v1::Command& command) {
  size_t bytes = command.ByteSizeLong();
  for (const auto& label : spec.labels()) bytes += label.first.size() + label.second.size();
  return bytes;
}

}  // namespace

size_t WeightOf(const v1::JobSpec& spec, const v1::Command& command, size_t nodes) {
  return kBytesPerJob + nodes * (kBytesPerPart + BytesWritten(spec, command));
}

std::optional<wire::BulkyJobRecord> BulkOf(const wire::JobRecord& record) {
  const v1::Job& job = record.job();
  if ((!record.owner_only() && !record.admitted()) || !IsFinal(job.state())) return std::nullopt;
  const size_t bytes = BytesWritten(job.spec(), job.command());
  if (bytes <= kOrdinaryBytes) return std::nullopt;
  wire::BulkyJobRecord bulk;
  bulk.set_job_id(job.id());
  bulk.set_owner(job.owner());
  bulk.set_bytes(bytes);
  *bulk.mutable_end_time() = job.end_time();
  return bulk;
}

void Allowances::Note(const wire::JobRecord& record, size_t nodes) {
  if (!record.owner_only() && !record.admitted()) return;
  const v1::Job& job = record.job();
  Owner& owner = owners_[job.owner()];
  if (const auto old = owner.jobs.extract(job.id())) {
    const Entry& entry = old.mapped();
    (entry.end_time ? owner.finished_bytes : owner.open_bytes) -= entry.bytes;
    if (entry.end_time) owner.finished.erase({*entry.end_time, job.id()});
  }
  if (!IsFinal(job.state())) {
    const size_t bytes = WeightOf(job.spec(), job.command(), nodes);
    owner.jobs[job.id()] = {bytes};
    owner.open_bytes += bytes;
  } else if (const std::optional<wire::BulkyJobRecord> bulk = BulkOf(record)) {
    Note(*bulk);
  }
  if (owner.jobs.empty()) owners_.erase(job.owner());
}

void Allowances::Note(const wire::BulkyJobRecord& bulk) {
  Owner& owner = owners_[bulk.owner()];
  owner.jobs[bulk.job_id()] = {bulk.bytes(), FromProto(bulk.end_time())};
  owner.finished.emplace(FromProto(bulk.end_time()), bulk.job_id());
  owner.finished_bytes += bulk.bytes();
}

size_t Allowances::OpenBytes(const std::string& owner, const std::string& id) const {
  const Owner* known = Find(owners_, owner);
  if (known == nullptr) return 0;
  const Entry* entry = Find(known->jobs, id);
  return known->open_bytes - (entry == nullptr || entry->end_time ? 0 : entry->bytes);
}

std::vector<std::string> Allowances::JobsInExcess(size_t allowance, size_t most_bytes) const {
  std::vector<std::string> ids;
  size_t bytes = 0;
  for (const auto& [name, owner] : owners_) {
    size_t left = owner.finished_bytes;
    for (const auto& [end_time, id] : owner.finished) {
      if (left <= allowance || bytes >= most_bytes) break;
      ids.push_back(id);
      left -= owner.jobs.at(id).bytes;
      bytes += owner.jobs.at(id).bytes;
    }
  }
  return ids;
}

}  // namespace allstop::head
