#include "cli/output/unmatched.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "cli/output/terminal.h"
#include "common/model/unmatched.h"

namespace allstop::cli {
namespace {

bool IsAbout(const std::string& warning, const Repeated<v1::Resource>& among) {
  const auto has_it = [&](const v1::Resource& one) { return UnmatchedWarning(one) == warning; };
  return among.empty() ? IsUnmatchedWarning(warning) : std::ranges::any_of(among, has_it);
}

}  // namespace

void NoteUnmatched(const v1::Receipt& receipt, const Repeated<v1::Resource>& among) {
  for (const std::string& warning : receipt.warnings()) {
    if (IsAbout(warning, among)) Note("warning: ", warning);
  }
}

void NoteUnmatched(const v1::Job& job, const Repeated<v1::Resource>& among) {
  std::map<std::string, std::vector<std::string>> nodes_by_warning;
  for (const v1::Part& part : job.parts()) {
    for (const std::string& warning : part.receipt().warnings()) {
      if (IsAbout(warning, among)) nodes_by_warning[warning].push_back(part.node());
    }
  }
  for (const auto& [warning, nodes] : nodes_by_warning) {
    Note("warning: ", ShowHosts(nodes), ": ", warning);
  }
  for (const v1::OffNodePart& part : job.off_node_parts()) NoteUnmatched(part.receipt(), among);
}

}  // namespace allstop::cli
