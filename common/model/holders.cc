#include "common/model/holders.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/base/utf8.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop {

absl::Status CheckFreeRequest(const v1::FreeGpusRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  RETURN_IF_ERROR(CheckStopPolicy(request.stop_policy()).status());
  if (request.gpu_ids().empty()) return absl::OkStatus();
  v1::Resource claim;
  *claim.mutable_gpu_claim()->mutable_ids() = request.gpu_ids();
  return CheckResource(claim);
}

std::string DescribeFreeing(const v1::FreeGpusRequest& request) {
  constexpr size_t kLongest = 120;
  std::vector<std::string> facts;
  for (const v1::Holder& holder : request.only()) {
    if (facts.size() == kMostNamedStrays) break;
    facts.push_back(
        Printable(absl::StrCat(holder.node(), " ", ShowHolder(holder)).substr(0, kLongest)));
  }
  if (request.only_size() > kMostNamedStrays) facts.emplace_back("and more");
  return absl::StrCat(facts.empty() ? "every stray" : absl::StrJoin(facts, ", "),
                      request.reason().empty() ? "" : ": ", request.reason());
}

absl::Duration LongestNodeCheck(const wire::NodeCheck& check) {
  return 2 * FromProto(check.timeout()) + 2 * FromProto(check.kill().grace()) +
         FromProto(check.kill_timeout()) + absl::Seconds(20);
}

Repeated<v1::Holder> HoldersIn(const wire::StrayReport& report) {
  Repeated<v1::Holder> holders;
  for (const wire::StrayReport::Stray& stray : report.strays()) *holders.Add() = stray.holder();
  return holders;
}

void UpdateStrays(Repeated<v1::Holder>& named, Repeated<v1::Holder> found,
                  const std::function<bool(const v1::Holder&)>& is_unseen) {
  for (const v1::Holder& known : named) {
    if (is_unseen(known) && std::ranges::count(found, known.pid(), &v1::Holder::pid) == 0) {
      *found.Add() = known;
    }
  }
  named.Clear();
  std::stable_partition(found.pointer_begin(), found.pointer_end(),
                        [](const v1::Holder* holder) { return holder->suspect(); });
  for (const v1::Holder& holder : found) {
    if (named.size() < kMostNamedStrays) *named.Add() = holder;
  }
}

bool HasHandedOver(const v1::Receipt& receipt) {
  return Completed(receipt) || (receipt.ended_by_itself() && !receipt.has_start_time() &&
                                receipt.error() != kStartCutShort);
}

bool AnswersForSuspects(const v1::Cause& cause) {
  return IsWanted(cause) || IsAboutANode(cause) || cause.kind() == v1::Cause::PART_FAILED;
}

void NameSuspect(Repeated<v1::Holder>& strays, const v1::Holder& suspect) {
  const auto named = std::ranges::find(strays, suspect.pid(), &v1::Holder::pid);
  (named == strays.end() ? *strays.Add() = suspect : *named).set_suspect(true);
}

std::string DescribeSuspect(const v1::Holder& suspect) {
  return ShowHolder(suspect) + " came during the job, and may be its work; end it if so";
}

v1::Check AboutAStray(v1::Check::Result result, const std::string& detail) {
  v1::Check check;
  check.set_result(result);
  check.set_detail(AsUtf8(detail));
  check.set_stranger(true);
  return check;
}

}  // namespace allstop
