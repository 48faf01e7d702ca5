#include "common/model/holders.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/printable.h"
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

void UpdateStrays(Repeated<v1::Holder>& named, Repeated<v1::Holder> found,
                  const std::function<bool(const v1::Holder&)>& is_unseen) {
  for (const v1::Holder& known : named) {
    if (is_unseen(known) && std::ranges::count(found, known.pid(), &v1::Holder::pid) == 0) {
      *found.Add() = known;
    }
  }
  named.Clear();
  // Another job's come last, since no job of Allstop's can turn out to answer for them.
  std::stable_sort(found.pointer_begin(), found.pointer_end(), [](const auto* a, const auto* b) {
    return std::pair(!a->suspect(), a->of_other_job()) <
           std::pair(!b->suspect(), b->of_other_job());
  });
  for (const v1::Holder& holder : found) {
    if (named.size() < kMostNamedStrays) *named.Add() = holder;
  }
}

bool HasReturned(const v1::Receipt& receipt) {
  return receipt.ended_by_itself() && receipt.exit_code() < kLowestCodeOfASignal &&
         (receipt.error().empty() || !receipt.has_start_time());
}

bool AnswersForSuspects(const v1::Cause& cause) { return IsWanted(cause) || IsAboutANode(cause); }

const v1::Holder* SuspectLeftBy(const v1::Receipt& receipt, const v1::JobSpec& spec,
                                absl::Time create_time, const Repeated<v1::Holder>* on_node) {
  if (std::ranges::count(receipt.checks(), kAttestationCheck, &v1::Check::resource) > 0) {
    return nullptr;
  }
  const auto left = std::ranges::find_if(receipt.strays(), [&](const v1::Holder& stray) {
    return stray.suspect() && (on_node == nullptr || on_node->size() >= kMostNamedStrays ||
                               std::ranges::count(*on_node, stray.pid(), &v1::Holder::pid) > 0);
  });
  if (left != receipt.strays().end()) return &*left;
  if (on_node == nullptr || !receipt.has_uid() || !receipt.has_start_time() ||
      !HasReturned(receipt))
    return nullptr;
  const bool containers_handed_over = std::ranges::count(spec.no_follow(), "containers") > 0;
  // The first is by the head's clock. The second is noted a moment after the command has begun.
  const absl::Time began =
      std::min(create_time, FromProto(receipt.start_time()) - absl::Milliseconds(100));
  const auto late = std::ranges::find_if(*on_node, [&](const v1::Holder& stray) {
    return stray.has_uid() && stray.uid() == receipt.uid() && !stray.of_other_job() &&
           FromProto(stray.start_time()) >= began &&
           (stray.container().empty() || !containers_handed_over);
  });
  return late == on_node->end() ? nullptr : &*late;
}

void NameSuspect(Repeated<v1::Holder>& strays, const v1::Holder& suspect) {
  const auto named = std::ranges::find(strays, suspect.pid(), &v1::Holder::pid);
  (named == strays.end() ? *strays.Add() = suspect : *named).set_suspect(true);
}

void HoldForSuspect(v1::Part& part, const v1::Holder& suspect) {
  part.set_outcome(v1::Part::STUCK);
  NameSuspect(*part.mutable_receipt()->mutable_strays(), suspect);
  AddCheck(*part.mutable_receipt(), kSuspectCheck, v1::Check::UNKNOWN, DescribeSuspect(suspect));
  v1::Check& check = *part.mutable_receipt()->mutable_checks()->rbegin();
  check.set_stranger(true);
  check.set_permanent(true);
}

std::string DescribeSuspect(const v1::Holder& suspect) {
  return ShowHolder(suspect) + " came during the job, and may be its work; end it if so";
}

}  // namespace allstop
