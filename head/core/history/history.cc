#include "head/core/history/history.h"

#include "common/model/history.h"
#include "common/model/names.h"

namespace allstop::head {
namespace {

// One request may always bring this much into memory, and more while there is room for it.
constexpr size_t kRecalledBytesPerRequest = size_t{8} << 20;
constexpr size_t kMostRecalledBytes = size_t{256} << 20;

}  // namespace

void History::Tick() {
  mover_.Tick();
  retention_.Tick();
}

std::optional<Query> History::TakeRead() {
  std::optional<Query> query = state_.jobs.look_ups().TakeRead(state_.now());
  if (query) {
    std::vector<std::string>& ids = reads_.emplace_back();
    for (const KeyRange& range : query->ranges) ids.push_back(IdInKey(range.begin));
  } else if (reads_.empty()) {
    query = retention_.TakeSearch();
    if (query) reads_.emplace_back();
  }
  return query;
}

std::vector<std::string> History::OnRead(const absl::StatusOr<Page>& page) {
  ALLSTOP_CHECK(!reads_.empty());
  std::vector<std::string> ids = std::move(reads_.front());
  reads_.pop_front();
  if (ids.empty()) {
    retention_.OnSearched(page);
  } else {
    state_.jobs.look_ups().OnRead(
        page, state_.now(),
        [&](const std::string& id, const std::string& value) { return mover_.Recall(id, value); });
  }
  return ids;
}

std::optional<absl::Status> History::ResultFor(const std::string& id) const {
  if (state_.jobs.Knows(id)) return absl::OkStatus();
  if (const std::optional<absl::Status> result = state_.jobs.look_ups().Result(id))
    return CannotReadStore(*result);
  // A read has to wait for the write before it, so a write that hangs is news enough.
  if (absl::IsDeadlineExceeded(state_.journal.error())) return CheckStoreWorks(state_);
  return std::nullopt;
}

LookUpId History::Begin(std::vector<std::string> ids) {
  std::erase_if(ids, [](const std::string& id) { return !CheckJobId(id).ok(); });
  for (const std::string& id : ids) state_.jobs.Pin(id);
  requests_[++last_id_] = {
      .ids = std::move(ids),
      .most_recalled_bytes =
          std::max(state_.jobs.recalled_bytes() + kRecalledBytesPerRequest, kMostRecalledBytes)};
  return last_id_;
}

std::optional<absl::Status> History::ResultOf(LookUpId id) {
  LookUp& request = requests_.at(id);
  while (request.known < request.ids.size() && state_.jobs.Knows(request.ids[request.known]))
    ++request.known;
  if (request.known == request.ids.size()) return absl::OkStatus();
  if (request.ids.size() > 1 && state_.jobs.recalled_bytes() > request.most_recalled_bytes) {
    return absl::ResourceExhaustedError(
        "too many finished jobs are being looked at; try again, or name fewer at once");
  }
  return ResultFor(request.ids[request.known]);
}

void History::End(LookUpId id) {
  const auto request = requests_.extract(id);
  for (const std::string& job_id : request.mapped().ids) state_.jobs.look_ups().Unpin(job_id);
}

}  // namespace allstop::head
