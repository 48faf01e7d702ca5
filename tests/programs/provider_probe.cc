// Calls a power provider or a preemption source once, and prints one line for each result.
//
//   provider_probe CONFIG describe ID...                     ID POWER [launch=L] [still-billed]
//   provider_probe CONFIG [check-|holds-]ACTION ID...        ID ok
//   provider_probe CONFIG addresses ID...                    ID ADDRESS...
//   provider_probe CONFIG poll                               none, or: notice SECONDS
//
// A failure reads "error MESSAGE", after the id if there is one. CONFIG has a table [provider] or
// [preemption]. The exit code is 0 whatever the results, 1 for a bad config and 2 for bad usage.

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "agent/daemon/preemption/notices.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/power/providers.h"

namespace allstop {
namespace {

std::string Show(const absl::Status& status) {
  return status.ok() ? "ok" : "error " + Printable(status.message());
}

std::string Show(const absl::StatusOr<power::Instance>& instance) {
  if (!instance.ok()) return Show(instance.status());
  return absl::StrCat(ChoiceName(v1::Node::Power_Name(instance->power)),
                      instance->launch_id.empty() ? "" : " launch=", instance->launch_id,
                      instance->still_billed ? " still-billed" : "");
}

std::string Show(const absl::StatusOr<std::vector<std::string>>& addresses) {
  return addresses.ok() ? absl::StrJoin(*addresses, " ") : Show(addresses.status());
}

template <typename Result>
void Print(const power::Provider::Ids& ids, const std::vector<Result>& results) {
  ALLSTOP_CHECK(results.size() == ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    std::cout << Printable(ids[i]) << " " << Show(results[i]) << "\n";
  }
}

absl::Status Poll(const Config& file) {
  const auto source = power::ReadPreemptionSource(file.Table("preemption"));
  RETURN_IF_ERROR(file.Finish());
  const absl::StatusOr<std::optional<absl::Duration>> notice = source->Poll();
  if (!notice.ok()) {
    std::cout << Show(notice.status()) << "\n";
  } else if (const std::optional<absl::Duration>& left = *notice) {
    std::cout << "notice " << absl::ToDoubleSeconds(*left) << "\n";
  } else {
    std::cout << "none\n";
  }
  return absl::OkStatus();
}

absl::Status Probe(const std::string& path, absl::string_view verb,
                   const power::Provider::Ids& ids) {
  ASSIGN_OR_RETURN(const Config file, Config::Load(path));
  if (verb == "poll") return Poll(file);
  const auto provider = power::ReadProvider(file.Table("provider"));
  RETURN_IF_ERROR(file.Finish());
  if (verb == "describe") {
    Print(ids, provider->Describe(ids));
    return absl::OkStatus();
  }
  if (verb == "addresses") {
    for (const std::string& id : ids) Print({id}, std::vector{provider->Addresses(id)});
    return absl::OkStatus();
  }
  const bool check = absl::ConsumePrefix(&verb, "check-");
  const bool holds = absl::ConsumePrefix(&verb, "holds-");
  power::Action action{};
  if (!v1::FallbackPolicy::Action_Parse(absl::AsciiStrToUpper(verb), &action)) {
    return Invalid("unknown verb ", Quote(verb));
  }
  v1::FallbackPolicy policy = DefaultFallbackPolicy();
  policy.set_action(action);
  if (holds) {
    Print(ids, provider->CheckHolds(ids, policy));
  } else {
    Print(ids, check ? provider->Check(ids, action) : provider->PowerOff(ids, action));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace allstop

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: provider_probe CONFIG VERB [ID...]\n";
    return 2;
  }
  const absl::Status status = allstop::Probe(argv[1], argv[2], {argv + 3, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
