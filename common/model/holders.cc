#include "common/model/holders.h"

#include <algorithm>

namespace allstop {

void UpdateStrays(Repeated<v1::Holder>& named, Repeated<v1::Holder> found,
                  const std::function<bool(const v1::Holder&)>& is_unseen) {
  for (const v1::Holder& known : named) {
    if (is_unseen(known) && std::ranges::count(found, known.pid(), &v1::Holder::pid) == 0) {
      *found.Add() = known;
    }
  }
  named.Clear();
  for (const bool suspect : {true, false}) {
    for (const v1::Holder& holder : found) {
      if (holder.suspect() == suspect && named.size() < kMostNamedStrays) *named.Add() = holder;
    }
  }
}

}  // namespace allstop
