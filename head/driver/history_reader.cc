#include "head/driver/history_reader.h"

#include <algorithm>
#include <utility>

#include "common/os/system.h"

namespace allstop::head {
namespace {

// Longer than the core waits for one read, so that its own account of a failure comes first.
constexpr absl::Duration kLongestWait = absl::Seconds(10);
// For handling one caller's requests, in one round of the loop.
constexpr absl::Duration kTurn = absl::Milliseconds(2);

void FailOn(const rpc::Call& call, const absl::Status& status) {
  if (!status.ok()) call->Finish(status);
}

absl::Status WithConsequence(const absl::Status& error, const std::string& consequence) {
  return consequence.empty() ? error : Annotate(error, consequence);
}

}  // namespace

void HistoryReader::WithJobs(const rpc::Call& call, std::vector<std::string> ids,
                             std::function<absl::Status()> handle, const std::string& consequence) {
  const LookUpId id = core_.BeginLookUp(std::move(ids));
  look_ups_[id] = call;
  if (const std::optional<absl::Status> result = core_.ResultOf(id); result && result->ok()) {
    return FailOn(call, handle());
  }
  waiting_for_jobs_[id] = {
      call, std::move(handle), consequence,
      GiveUpInTime(call, consequence, [this, id] { waiting_for_jobs_.erase(id); })};
}

void HistoryReader::WithPage(const rpc::Call& call, Query query,
                             std::function<absl::Status(const Page&)> handle) {
  const uint64_t id = ++last_page_;
  waiting_for_pages_[id] = {
      call, std::move(query), std::move(handle),
      GiveUpInTime(call, /*consequence=*/"", [this, id] { waiting_for_pages_.erase(id); })};
  ReadNextPage();
}

// One read may let a flood of heavy requests go ahead at once. So each caller gets a turn, and
// one that overruns it gets a pause, as in rpc::Turns, in which heartbeats and other calls arrive.
void HistoryReader::Poll() {
  std::map<std::string, absl::Duration> spent;

  // A handler may end other calls, so the next entry is found anew each time.
  for (auto next = waiting_for_jobs_.begin(); next != waiting_for_jobs_.end();) {
    const LookUpId id = next->first;
    if (const std::optional<absl::Status> result = core_.ResultOf(id)) {
      const std::string account = next->second.call->account();
      if (!paused_.contains(account)) {
        const BootTime start = BootNow();
        const WaitsForJobs waiting = std::move(waiting_for_jobs_.extract(next).mapped());
        FailOn(waiting.call,
               result->ok() ? waiting.handle() : WithConsequence(*result, waiting.consequence));
        const absl::Duration overrun = (spent[account] += BootNow() - start) - kTurn;
        if (overrun > absl::ZeroDuration()) {
          paused_[account] = loop_.After(overrun / 10, [this, account] { paused_.erase(account); });
        }
      }
    }
    next = waiting_for_jobs_.upper_bound(id);
  }

  std::erase_if(look_ups_, [&](const auto& entry) {
    if (!entry.second.expired()) return false;
    core_.EndLookUp(entry.first);
    return true;
  });
}

// `forget` also runs if the caller goes away first.
Subscription HistoryReader::GiveUpInTime(const rpc::Call& call, const std::string& consequence,
                                         Task forget) {
  call->OnEnded(forget);
  const absl::Duration left = call->time_left();
  return loop_.After(
      std::min(left - std::min(left / 8, absl::Milliseconds(250)), kLongestWait),
      [call, consequence, forget = std::move(forget)] {
        call->Finish(WithConsequence(CannotReadStore(absl::DeadlineExceededError("it is slow")),
                                     consequence));
        forget();
      });
}

void HistoryReader::ReadNextPage() {
  if (reading_page_ || waiting_for_pages_.empty()) return;
  reading_page_ = true;
  const auto first = waiting_for_pages_.begin();
  store_.Read(first->second.query, [this, id = first->first](const absl::StatusOr<Page>& page) {
    reading_page_ = false;
    if (const auto entry = waiting_for_pages_.extract(id)) {
      const WaitsForPage& waiting = entry.mapped();
      FailOn(waiting.call, page.ok() ? waiting.handle(*page) : CannotReadStore(page.status()));
    }
    ReadNextPage();
  });
}

}  // namespace allstop::head
