#include "common/model/resources.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"

namespace allstop {
namespace {

bool FitsPrefix(absl::string_view prefix, absl::string_view written) {
  if (!absl::ConsumeSuffix(&prefix, "TYPE")) return written == prefix;
  return absl::ConsumePrefix(&written, prefix) && !written.empty();
}

}  // namespace

absl::StatusOr<v1::Resource> ParseResource(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> halves =
      absl::StrSplit(text, absl::MaxSplits(':', 1));
  std::vector<absl::string_view> others;
  for (const ResourceKind& kind : ResourceKinds()) {
    for (const absl::string_view prefix : kind.prefixes) {
      others.push_back(prefix);
      if (!FitsPrefix(prefix, halves.first)) continue;
      v1::Resource resource;
      RETURN_IF_ERROR(kind.parse(halves.first, halves.second, resource));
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

absl::Status CheckNoFollow(const Repeated<std::string>& names) {
  std::vector<absl::string_view> known;
  for (const ResourceKind& kind : ResourceKinds()) {
    if (!kind.no_follow_name.empty()) known.push_back(kind.no_follow_name);
  }
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) == 0) {
      return Invalid(Quote(name), " cannot be left unfollowed; only ",
                     absl::StrJoin(known, " and "), " can");
    }
    if (std::ranges::count(names, name) > 1) return Invalid(Quote(name), " is given twice");
  }
  return absl::OkStatus();
}

bool IsFollowed(const ResourceKind& kind, const Repeated<std::string>& no_follow) {
  return kind.no_follow_name.empty() || std::ranges::count(no_follow, kind.no_follow_name) == 0;
}

int CheckRank(const v1::Resource& resource) {
  return static_cast<int>(&KindOf(resource) - ResourceKinds().data());
}

v1::Resource AsWritten(v1::Resource resource) {
  if (const auto clear = KindOf(resource).clear_output) clear(resource);
  return resource;
}

}  // namespace allstop
