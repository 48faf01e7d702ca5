#include "common/power/gcp_groups.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/path.h"

namespace allstop::power {

bool IsGceLabel(const std::string& text) {
  return !text.empty() && text.size() <= 63 && absl::ascii_islower(text[0]) &&
         std::all_of(text.begin(), text.end(), [](char c) {
           return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
         });
}

std::map<ManagedGroup, Names> ManagedGroup::Creators(const ByName<Json>& instances) {
  std::map<ManagedGroup, Names> groups;
  for (const auto& [name, instance] : instances) {
    for (const Json& item : ListAt(instance, "metadata.items")) {
      // "projects/NUMBER/zones/ZONE/instanceGroupManagers/NAME", or the same with regions.
      const Names words = absl::StrSplit(TextAt(item, "value"), '/');
      if (TextAt(item, "key") != "created-by" || words.size() != 6 ||
          words[4] != "instanceGroupManagers" || !IsGceLabel(words[3]) || !IsGceLabel(words[5])) {
        continue;
      }
      ManagedGroup group;
      group.name_ = words[5];
      group.scope_ = (words[2] == "regions" ? "--region=" : "--zone=") + words[3];
      groups[group].push_back(name);
    }
  }
  return groups;
}

absl::StatusOr<Names> ManagedGroup::Members(const CloudCli& cli, const Names& names) const {
  ASSIGN_OR_RETURN(const Json listed,
                   cli.ListOf(Run(cli, "list-instances", {"--format=json(instance)"})));
  Names members;
  for (const Json& member : listed) {
    const std::string url = TextAt(member, "instance");
    const std::string name = BaseName(url);
    if (std::ranges::count(names, name) > 0) members.push_back(name);
  }
  return members;
}

absl::Status ManagedGroup::Shrink(const CloudCli& cli, const Names& names) const {
  return cli.StatusOf(
      Run(cli, "delete-instances",
          {"--instances=" + absl::StrJoin(names, ","), "--skip-instances-on-validation-error"}));
}

int ManagedGroup::MinimumSize(const CloudCli& cli) const {
  const absl::StatusOr<Json> group =
      cli.JsonOf(Run(cli, "describe", {"--format=json(name,autoscaler)"}));
  if (!group.ok()) return 0;
  const Json& policy = At(*group, "autoscaler.autoscalingPolicy");
  const Json& least = At(policy, "minNumReplicas");
  return TextAt(policy, "mode") != "OFF" && least.is_number() ? least.get<int>() : 0;
}

absl::StatusOr<RunResult> ManagedGroup::Run(const CloudCli& cli, const std::string& verb,
                                            const Argv& flags) const {
  return cli.Run(Concat({"compute", "instance-groups", "managed", verb, name_, scope_}, flags));
}

}  // namespace allstop::power
