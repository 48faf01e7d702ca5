#include "agent/daemon/driver/gpu_freer.h"

#include <memory>
#include <utility>

#include "allstop/internal/v1/node_check.pb.h"
#include "common/base/printable.h"
#include "common/model/holders.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

using Report = wire::NodeCheckReport;
using Result = v1::FreeGpusResponse::Result;

wire::NodeCheck MakeCheck(const v1::FreeGpusRequest& request, const v1::FallbackPolicy& policy) {
  wire::NodeCheck check;
  *check.mutable_timeout() = ToProto(kHolderSearchTime);
  *check.mutable_allowed_strays() = policy.allowed_strays();
  *check.mutable_gpu_ids() = request.gpu_ids();
  if (request.dry_run()) return check;
  *check.mutable_only() = request.only();
  *check.mutable_kill() = Override(DefaultStopPolicy(), request.stop_policy());
  *check.mutable_kill_timeout() = policy.kill_timeout();
  return check;
}

wire::Answer AnswerWith(const absl::StatusOr<Report>& report) {
  wire::Answer answer;
  if (!report.ok()) {
    answer.set_error(Printable(report.status().message()));
    return answer;
  }
  Result& result = *answer.mutable_freed();
  result.set_verdict(report->result() == Report::FREE   ? Result::FREE
                     : report->result() == Report::HELD ? Result::HELD
                                                        : Result::UNKNOWN);
  *result.mutable_strays() = report->strays();
  *result.mutable_others() = report->others();
  *result.mutable_ended() = report->ended();
  *result.mutable_errors() = report->errors();
  return answer;
}

}  // namespace

Subscription GpuFreer::Answer(const v1::FreeGpusRequest& request, Driver::Reply reply) {
  const wire::NodeCheck check = MakeCheck(request, driver_.state().lease.policy());
  if (request.dry_run()) {
    return helpers_.Run<Report>(
        check, LongestNodeCheck(check),
        [reply = std::move(reply)](const auto& report) { reply(AnswerWith(report)); });
  }
  const auto asker = std::make_shared<Driver::Reply>(std::move(reply));
  const auto ladder = ladders_.emplace(ladders_.end());
  *ladder = helpers_.Run<Report>(check, LongestNodeCheck(check),
                                 [this, ladder, weak = std::weak_ptr(asker)](const auto& report) {
                                   ladders_.erase(ladder);
                                   if (report.ok()) census_.OnEnded(report->ended());
                                   if (const auto waiting = weak.lock())
                                     (*waiting)(AnswerWith(report));
                                 });
  return Owning(asker);
}

}  // namespace allstop::agent
