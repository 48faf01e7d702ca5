#include "agent/keeper/core/deferred_answers.h"

#include <algorithm>
#include <utility>

#include "common/model/resources.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kDiskPatience = absl::Seconds(5);
constexpr absl::Duration kReminderInterval = absl::Seconds(10);

}  // namespace

void DeferredAnswers::Add(ConnectionId connection, wire::JobSocketRequest request) {
  waiting_[connection] = Waiting{std::move(request)};
}

std::vector<Reply> DeferredAnswers::TakeDue(BootTime now, const Situation& part) {
  std::vector<Reply> replies;
  for (auto& [connection, waiting] : waiting_) {
    if (waiting.request.has_signal()) {
      const auto result = part.notices.ResultOf(waiting.request.signal().request_id());
      if (result) replies.push_back({connection, absl::OkStatus(), result});
      continue;
    }
    const BootTime remind_at = waiting.remind_at;
    std::optional<absl::Status> answer = Decide(now, part, waiting);
    const bool reminds = remind_at != kNever && waiting.remind_at != remind_at;
    if (answer || reminds) replies.push_back({connection, std::move(answer)});
  }
  for (const Reply& reply : replies) {
    if (reply.answer) Drop(reply.connection);
  }
  return replies;
}

std::optional<absl::Status> DeferredAnswers::Decide(BootTime now, const Situation& part,
                                                    Waiting& waiting) {
  const wire::JobSocketRequest& request = waiting.request;
  std::optional<absl::Status> admitted = part.resources.Admitted(request.attach().tracked());
  if (!admitted || !admitted->ok()) return admitted;
  if (request.has_reaper() && part.ending) return Refused("the part has been ended");
  const bool only_warns = request.has_attach() && request.attach().tracked().empty() &&
                          request.attach().ssh_node().empty();
  if (!part.on_disk && (!only_warns || request.attach().used_sudo())) {
    waiting.disk_deadline = std::min(waiting.disk_deadline, now + kDiskPatience);
    if (now < waiting.disk_deadline) return std::nullopt;
    if (!only_warns) return Refused("the part's keeper cannot write to ", part.setup.directory());
  }
  waiting.disk_deadline = kNever;
  return DecideOffNode(now, part, waiting);
}

// A head that knows of nothing beyond the node would call the part gone once the node is off. One
// such resource on its record is enough to prevent that.
std::optional<absl::Status> DeferredAnswers::DecideOffNode(BootTime now, const Situation& part,
                                                           Waiting& waiting) {
  const wire::Attachment& attachment = waiting.request.attach();
  // An inner part's resources come from a helper, which has a deadline and cannot wait. The inner
  // part's own caller waits in its place, with `await_head`.
  const auto reaches = [&](const wire::TrackedResource& tracked) {
    return !tracked.has_inner_part() && part.resources.ReachesOffNode(tracked);
  };
  const bool waits = attachment.await_head()
                         ? std::ranges::any_of(part.receipt.resources(), IsOffNode)
                         : std::ranges::any_of(attachment.tracked(), reaches);
  if (!waits || part.off_node_noted || part.setup.standalone()) return absl::OkStatus();
  const bool has_waited = waiting.remind_at != kNever;
  if (has_waited && now < waiting.remind_at) return std::nullopt;
  // The loss of the head may be why the part is ending, and the job has other uses for its grace.
  if (has_waited && part.ending) return Refused("the part has been ended, and the head is away");
  waiting.remind_at = now + kReminderInterval;
  return std::nullopt;
}

bool DeferredAnswers::AwaitHead() const {
  return std::ranges::any_of(waiting_,
                             [](const auto& one) { return one.second.remind_at != kNever; });
}

BootTime DeferredAnswers::wake_at() const {
  BootTime wake_at = kNever;
  for (const auto& [connection, waiting] : waiting_) {
    wake_at = std::min({wake_at, waiting.disk_deadline, waiting.remind_at});
  }
  return wake_at;
}

}  // namespace allstop::agent
