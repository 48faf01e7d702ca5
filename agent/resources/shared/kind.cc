#include "agent/resources/shared/kind.h"

#include <map>

namespace allstop::resources {
namespace {

std::map<v1::Resource::KindCase, Kind>& Registry() {
  static auto* const kinds = new std::map<v1::Resource::KindCase, Kind>;
  return *kinds;
}

}  // namespace

KindRegistration::KindRegistration(const Kind& kind) { Registry()[kind.id] = kind; }

Kind RegisteredKind(v1::Resource::KindCase id) { return Registry()[id]; }

}  // namespace allstop::resources
