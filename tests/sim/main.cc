#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/sim/regressions.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

constexpr char kUsage[] =
    "usage: simulate                   the regressions and a fixed range\n"
    "       simulate --first-failure   the same, until a run fails\n"
    "       simulate --seeds A-B       a range of seeds\n"
    "       simulate --seed N          one seed, with its trace\n";

struct Range {
  uint64_t first = 1;
  uint64_t last = 12000;
};

// Besides every kind of fault, the fixed range has to reach all of these.
constexpr const char* kOutcomes[] = {"additions to a set",
                                     "callers killed",
                                     "cancels accepted by an agent",
                                     "cancels accepted by the head",
                                     "checks that failed",
                                     "containers made",
                                     "event FENCE_DROPPED",
                                     "event FENCE_FAILED",
                                     "event JOB_ADOPTED",
                                     "event NODE_TAKEN_OVER",
                                     "event PART_LOST",
                                     "event PART_STUCK",
                                     "event PART_UNREACHABLE",
                                     "failed look-ups by the head",
                                     "finds in the head's history",
                                     "heads deposed",
                                     "heads deposed within their term",
                                     "heads that stepped down",
                                     "jobs CANCELLED",
                                     "jobs FAILED",
                                     "jobs SUCCEEDED",
                                     "jobs confirmed gone",
                                     "jobs refused",
                                     "jobs seen to end without the head",
                                     "keepers replaced",
                                     "losses of etcd's quorum",
                                     "nodes fenced",
                                     "nodes removed",
                                     "parts ATTESTED",
                                     "parts FENCED",
                                     "parts VERIFIED",
                                     "parts for ssh after a node's own",
                                     "parts of exec admitted",
                                     "parts through ssh",
                                     "policies changed",
                                     "power-offs by a keeper",
                                     "power-offs by an agent",
                                     "power-offs by the head",
                                     "processes adopted",
                                     "remote commands started",
                                     "runs with only short outages",
                                     "sets deleted",
                                     "sets held",
                                     "steps made",
                                     "second looks",
                                     "strays killed",
                                     "strays signalled",
                                     "suspect strays reported"};

class Campaign {
 public:
  explicit Campaign(bool until_failure) : until_failure_(until_failure) {}

  void Run(Plan plan, uint64_t seed, bool trace = false, const std::string& note = "") {
    if (until_failure_ && failed_ > 0) return;
    const std::string failure = Simulate(std::move(plan), seed, trace, tally_);
    ++(failure.empty() ? passed_ : failed_);
    if (failure.empty()) return;
    std::printf("seed %" PRIu64 " failed: %s%s\n", seed, failure.c_str(), note.c_str());
    (void)std::fflush(stdout);
  }

  void Run(Range range) {
    for (uint64_t seed = range.first; seed < range.last; ++seed) Run(DrawPlan(seed), seed);
    Run(DrawPlan(range.last), range.last);
  }

  void Require(const char* what) {
    if (tally_.contains(what)) return;
    std::printf("never happened: %s\n", what);
    ++failed_;
  }

  // Returns the exit code.
  int Report() const {
    for (const auto& [what, count] : tally_) std::printf("%9" PRId64 " %s\n", count, what.c_str());
    std::printf("%" PRId64 " passed, %" PRId64 " failed\n", passed_, failed_);
    return failed_ == 0 ? 0 : 1;
  }

 private:
  const bool until_failure_;
  Tally tally_;
  int64_t passed_ = 0;
  int64_t failed_ = 0;
};

std::optional<Range> ParseRange(const std::string& text) {
  const std::vector<std::string> ends = absl::StrSplit(text, '-');
  Range range;
  const bool valid = ends.size() == 2 && absl::SimpleAtoi(ends[0], &range.first) &&
                     absl::SimpleAtoi(ends[1], &range.last) && range.first <= range.last;
  return valid ? std::optional(range) : std::nullopt;
}

int Main(const std::vector<std::string>& arguments) {
  const std::string flag = arguments.size() == 2 ? arguments[0] : "";
  const std::string value = arguments.size() == 2 ? arguments[1] : "";
  const bool until_failure = arguments.size() == 1 && arguments[0] == "--first-failure";
  Campaign campaign(until_failure);
  if (arguments.empty() || until_failure) {
    for (const Regression& regression : Regressions()) {
      campaign.Run(regression.plan, regression.seed, /*trace=*/false,
                   absl::StrCat(" (regression: ", regression.rule, ")"));
    }
    campaign.Run(Range());
    for (const char* fault : kFaultNames) campaign.Require(fault);
    for (const char* outcome : kOutcomes) campaign.Require(outcome);
  } else if (const std::optional<Range> range = ParseRange(value); range && flag == "--seeds") {
    campaign.Run(*range);
  } else if (uint64_t seed = 0; flag == "--seed" && absl::SimpleAtoi(value, &seed)) {
    campaign.Run(DrawPlan(seed), seed, /*trace=*/true);
  } else {
    (void)std::fputs(kUsage, stderr);
    return 2;
  }
  return campaign.Report();
}

}  // namespace
}  // namespace allstop::sim

int main(int argc, char** argv) { return allstop::sim::Main({argv + 1, argv + argc}); }
