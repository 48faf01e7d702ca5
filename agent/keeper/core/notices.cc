#include "agent/keeper/core/notices.h"

#include <algorithm>

#include "common/base/printable.h"
#include "common/model/resources.h"
#include "common/model/signals.h"

namespace allstop::agent {
namespace {

constexpr size_t kMostRemembered = 16;
constexpr size_t kLongestProblem = 512;

}  // namespace

absl::Status Notices::Begin(const v1::SignalJobRequest& request) {
  const std::string& id = request.request_id();
  const auto is_same = [&](const auto& result) { return result.first == id; };
  if (std::ranges::any_of(results_, is_same)) return absl::OkStatus();
  if (IsUnderWay()) return Refused("an earlier signal is still being sent");
  ASSIGN_OR_RETURN(const std::string signal, CanonicalSignal(request.signal()));
  if (results_.size() == kMostRemembered) results_.pop_front();
  results_.emplace_back().first = id;
  tasks_.emplace_back(NotifyProcesses{signal});
  for (ResourceEntry& entry : resources_.entries()) {
    const ResourceTraits traits = TraitsOf(entry.resource());
    if (entry.moot || entry.look || entry.tracked.inner_part().confined()) continue;
    if (traits.takes_notices) {
      entry.look = wire::HelperRequest::NOTIFY;
      entry.notice = signal;
    }
  }
  return absl::OkStatus();
}

void Notices::OnSent(int count, const std::string& problem) {
  if (results_.empty()) return;
  v1::SignalJobResponse::Result& result = results_.back().second;
  result.set_signalled_count(result.signalled_count() + count);
  if (result.error().empty()) result.set_error(Printable(problem.substr(0, kLongestProblem)));
}

std::optional<v1::SignalJobResponse::Result> Notices::ResultOf(
    const std::string& request_id) const {
  for (const auto& known : results_) {
    if (known.first != request_id) continue;
    if (&known == &results_.back() && IsUnderWay()) return std::nullopt;
    return known.second;
  }
  return v1::SignalJobResponse::Result();
}

bool Notices::IsUnderWay() const {
  return std::ranges::any_of(resources_.entries(), [](const ResourceEntry& entry) {
    return entry.look == wire::HelperRequest::NOTIFY;
  });
}

}  // namespace allstop::agent
