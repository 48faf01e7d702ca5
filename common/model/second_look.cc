#include "common/model/second_look.h"

#include "common/model/holders.h"

namespace allstop {
namespace {

constexpr char kSecondLookCheck[] = "strays";

}  // namespace

v1::Check DoubtfulLook(const std::string& why) {
  v1::Check look = AboutAStray(v1::Check::UNKNOWN, why);
  look.set_permanent(true);
  return look;
}

v1::Check LostLook() {
  return DoubtfulLook(
      "the agent has no record by which to tell the job's strays; see `allstop who`");
}

void AwaitSecondLook(v1::Part& part, const v1::Check& look) {
  part.mutable_receipt()->clear_gone_time();
  part.set_outcome(OutcomeOfSecondLook(look));
  v1::Check& check = *part.mutable_receipt()->add_checks();
  check = AboutAStray(v1::Check::UNKNOWN, "the node has yet to look for what came during the job");
  check.MergeFrom(look);
  check.set_resource(kSecondLookCheck);
}

void EndSecondLook(v1::Part& part) {
  if (AwaitsSecondLook(part)) part.mutable_receipt()->mutable_checks()->RemoveLast();
  part.set_outcome(v1::Part::VERIFIED);
}

bool AwaitsSecondLook(const v1::Part& part) {
  const auto& checks = part.receipt().checks();
  return !checks.empty() && checks.rbegin()->resource() == kSecondLookCheck;
}

}  // namespace allstop
