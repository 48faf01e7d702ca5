#include "agent/daemon/api/user_names.h"

#include "common/base/find.h"
#include "common/os/background.h"
#include "common/os/users.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(8);

}  // namespace

Subscription UserNames::LookUp(uid_t uid, Done done) {
  if (!waiters_.contains(uid)) {
    InBackground(
        loop_, [uid] { return UserName(uid); },
        [this, uid](const std::string& name) {
          for (const auto& waiting = waiters_.at(uid); !waiting.empty();) {
            Answer(uid, waiting.begin()->first, name);
          }
          waiters_.erase(uid);
        });
  }
  const uint64_t id = next_id_++;
  waiters_[uid][id] = {std::move(done), loop_.After(kPatience, [this, uid, id] {
                         Answer(uid, id,
                                absl::UnavailableError(absl::StrCat(
                                    "the node's user database does not answer for the uid ", uid)));
                       })};
  return Subscription([this, uid, id] {
    if (auto* waiting = Find(waiters_, uid)) waiting->erase(id);
  });
}

void UserNames::Answer(uid_t uid, uint64_t id, const absl::StatusOr<std::string>& name) {
  waiters_.at(uid).extract(id).mapped().done(name);
}

}  // namespace allstop::agent
