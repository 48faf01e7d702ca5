#include "common/model/resources.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"

namespace allstop {

absl::StatusOr<v1::Resource> ParseResource(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> halves =
      absl::StrSplit(text, absl::MaxSplits(':', 1));
  std::vector<absl::string_view> others;
  for (const ResourceKind& kind : ResourceKinds()) {
    for (const absl::string_view prefix : kind.prefixes) {
      others.push_back(prefix);
      if (prefix != halves.first) continue;
      v1::Resource resource;
      RETURN_IF_ERROR(kind.parse(prefix, halves.second, resource));
      RETURN_IF_ERROR(kind.check(resource));
      return resource;
    }
  }
  return Invalid(Quote(text), " is not a resource; one starts with ",
                 absl::StrJoin(others.begin(), others.end() - 1, ":, "), ": or ", others.back(),
                 ":");
}

std::string ShowResource(const v1::Resource& resource) { return KindOf(resource).show(resource); }

absl::Status CheckResource(const v1::Resource& resource) {
  return KindOf(resource).check(resource);
}

absl::Status CheckResources(const Repeated<v1::Resource>& resources) {
  if (resources.size() > kMostResources) {
    return Invalid("there are more than ", kMostResources, " resources");
  }
  for (const v1::Resource& resource : resources) RETURN_IF_ERROR(CheckResource(resource));
  return absl::OkStatus();
}

ResourceTraits TraitsOf(const v1::Resource& resource) { return KindOf(resource).traits(resource); }

std::vector<std::string> ShimmedPrograms() {
  std::vector<std::string> programs;
  for (const ResourceKind& kind : ResourceKinds()) {
    for (const absl::string_view program : kind.shims) programs.emplace_back(program);
  }
  return programs;
}

const ResourceKind* KindWithShim(absl::string_view program) {
  for (const ResourceKind& kind : ResourceKinds()) {
    if (std::ranges::count(kind.shims, program) > 0) return &kind;
  }
  return nullptr;
}

int CheckRank(const v1::Resource& resource) {
  return static_cast<int>(&KindOf(resource) - ResourceKinds().data());
}

v1::Resource AsWritten(v1::Resource resource) {
  if (const auto clear = KindOf(resource).clear_output) clear(resource);
  return resource;
}

}  // namespace allstop
