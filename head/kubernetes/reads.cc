#include "head/kubernetes/reads.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"

namespace allstop::head {
namespace {

// A page has to fit into the output of one run.
constexpr int kPageSize = 200;
constexpr int kMostWatches = 32;
constexpr int kHttpGone = 410;

// A version goes into URLs.
bool IsVersion(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isalnum);
}

absl::StatusOr<std::string> VersionOf(const power::Json& object) {
  std::string version = power::TextAt(object, "metadata.resourceVersion");
  if (IsVersion(version)) return version;
  return absl::UnknownError(Quote(version) + " is not a resource version");
}

struct Watched {
  // Where the next watch can begin. Empty if there was no event, or the API server does not say.
  std::string version;
  // The API server no longer has the events that were asked for.
  bool expired = false;
};

// The output may have been cut off in the middle of an event.
absl::StatusOr<Watched> ReadEvents(const std::string& output, const Replay& replay) {
  std::vector<std::string> lines = absl::StrSplit(output, '\n');
  lines.pop_back();
  Watched watched;
  for (const std::string& line : lines) {
    ASSIGN_OR_RETURN(const power::Json event, power::ParseJson(line));
    const power::Json& object = power::At(event, "object");
    const std::string type = power::TextAt(event, "type");
    if (type == "ERROR") {
      const std::string message = power::TextAt(object, "message");
      if (power::At(object, "code") != kHttpGone) {
        return absl::UnknownError("the watch failed: " + Quote(message));
      }
      // "too old resource version: ASKED (OLDEST)"
      const std::vector<std::string> pieces = absl::StrSplit(message, absl::ByAnyChar("()"));
      return Watched{pieces.size() == 3 && IsVersion(pieces[1]) ? pieces[1] : "", true};
    }
    ASSIGN_OR_RETURN(watched.version, VersionOf(object));
    replay.each(object, type == "DELETED");
  }
  return watched;
}

}  // namespace

bool HasReached(const std::string& version, const std::string& goal) {
  uint64_t number = 0;
  uint64_t goal_number = 0;
  return absl::SimpleAtoi(version, &number) && absl::SimpleAtoi(goal, &goal_number) &&
         number >= goal_number;
}

absl::StatusOr<power::Json> ReadJson(const Kubectl& cluster, const std::string& url) {
  ASSIGN_OR_RETURN(const std::string output, cluster.Output({"get", "--raw=" + url}));
  return power::ParseJson(output);
}

absl::StatusOr<std::string> ListObjects(const Kubectl& cluster, const std::string& url,
                                        const std::function<void(const power::Json&)>& each) {
  for (std::string token;;) {
    ASSIGN_OR_RETURN(
        const power::Json page,
        ReadJson(cluster, absl::StrCat(url, "limit=", kPageSize, "&continue=", token)));
    if (!absl::EndsWith(power::TextAt(page, "kind"), "List") || !page.contains("items")) {
      return absl::UnknownError("the API server's answer is not a list");
    }
    for (const power::Json& item : power::ListAt(page, "items")) each(item);
    token = power::TextAt(page, "metadata.continue");
    if (token.empty()) return VersionOf(page);
  }
}

absl::StatusOr<bool> ReplayHistory(const Kubectl& cluster, const std::string& url,
                                   const Replay& replay) {
  bool whole = !replay.from.empty();
  // The refusal of a version that is too old names the oldest that would do.
  std::string version = whole ? replay.from : "1";
  for (int i = 0; i < kMostWatches; ++i) {
    ASSIGN_OR_RETURN(const std::string output,
                     cluster.Output({"get", absl::StrCat("--raw=", url, "watch=1&timeoutSeconds=1&",
                                                         "resourceVersion=", version)}));
    ASSIGN_OR_RETURN(const Watched watched, ReadEvents(output, replay));
    whole = whole && !watched.expired;
    if (watched.version.empty() || HasReached(watched.version, replay.to)) return whole;
    if (!watched.expired && output.size() < RunResult::kLongest && !replay.expects_more()) {
      return whole;
    }
    version = watched.version;
  }
  return absl::UnknownError("the API server's history is too long to read");
}

}  // namespace allstop::head
