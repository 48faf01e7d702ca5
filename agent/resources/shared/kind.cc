#include "agent/resources/shared/kind.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "common/model/resources.h"

namespace allstop::resources {
namespace {

std::map<v1::Resource::KindCase, Kind>& Registry() {
  static auto* const kinds = new std::map<v1::Resource::KindCase, Kind>;
  return *kinds;
}

}  // namespace

KindRegistration::KindRegistration(const Kind& kind) { Registry()[kind.id] = kind; }

Kind RegisteredKind(v1::Resource::KindCase id) { return Registry()[id]; }

bool ProcessStartsWork(const std::string& program, const Argv& argv) {
  // The command line of a script begins with its interpreter.
  const auto own = std::ranges::find_if(argv, [&](const std::string& word) {
    return std::filesystem::path(word).filename() == program;
  });
  const ResourceKind* row = KindWithShim(program);
  if (own == argv.end() || row == nullptr) return true;
  return RegisteredKind(row->id).starts_work(program, {own + 1, argv.end()});
}

}  // namespace allstop::resources
