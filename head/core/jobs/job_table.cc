#include "head/core/jobs/job_table.h"

#include "common/base/find.h"
#include "common/model/names.h"
#include "head/core/jobs/job.h"

namespace allstop::head {

bool JobTable::Knows(const std::string& id) const {
  if (InMemory(id) != nullptr) return true;
  if (!look_ups_.IsPinned(id)) return !CheckJobId(id).ok();
  const std::optional<absl::Status> result = look_ups_.Result(id);
  return result && result->ok();
}

const Job* JobTable::Find(const std::string& id) const {
  const Job* job = InMemory(id);
  ALLSTOP_CHECK(job != nullptr || Knows(id));
  return job;
}

Job* JobTable::Find(const std::string& id) {
  return const_cast<Job*>(std::as_const(*this).Find(id));
}

const Job& JobTable::at(const std::string& id) const {
  const Job* job = InMemory(id);
  ALLSTOP_CHECK(job != nullptr);
  return *job;
}

Job& JobTable::at(const std::string& id) { return const_cast<Job&>(std::as_const(*this).at(id)); }

const Job* JobTable::InMemory(const std::string& id) const {
  const Job* job = allstop::Find(open_, id);
  return job != nullptr ? job : allstop::Find(finished_, id);
}

Job& JobTable::Add(Job job, size_t recalled_bytes) {
  const std::string id = job.id();
  ALLSTOP_CHECK(InMemory(id) == nullptr);
  if (recalled_bytes > 0) recalled_[id] = recalled_bytes;
  recalled_total_ += recalled_bytes;
  std::map<std::string, Job>& place = job.ended() ? finished_ : open_;
  return place.emplace(id, std::move(job)).first->second;
}

std::vector<std::string> JobTable::SetAsideEnded() {
  std::vector<std::string> ids;
  for (const auto& [id, job] : open_) {
    if (job.ended()) ids.push_back(id);
  }
  for (const std::string& id : ids) finished_.insert(open_.extract(id));
  return ids;
}

void JobTable::Drop(const std::string& id) {
  ALLSTOP_CHECK(finished_.at(id).moved_revision && !look_ups_.IsPinned(id));
  if (const auto recalled = recalled_.extract(id)) recalled_total_ -= recalled.mapped();
  finished_.erase(id);
}

}  // namespace allstop::head
