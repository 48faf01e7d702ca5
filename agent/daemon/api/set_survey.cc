#include "agent/daemon/api/set_survey.h"

#include <map>
#include <set>
#include <string>
#include <utility>

namespace allstop::agent {
namespace {

// Once half of the hubs have answered, the others get this much longer.
constexpr absl::Duration kStragglerTime = absl::Milliseconds(500);

class SetSurvey {
 public:
  using Done = std::function<void(std::shared_ptr<const wire::Roster>)>;

  SetSurvey(Driver& driver, Peers& peers, absl::Duration time_limit, Done done)
      : driver_(driver),
        peers_(peers),
        done_(std::move(done)),
        own_(*driver.state().roster),
        limit_(driver.loop().After(time_limit, [this] {
          EndProbes();
          Finish(own_.withheld() ? nullptr : std::make_shared<wire::Roster>(own_));
        })) {
    for (const auto& hub : own_.hubs()) awaited_.insert(hub.first);
    for (const std::string& hub : awaited_) {
      calls_[hub] = peers_.Ask(hub, {}, [this, hub](const auto& answer) { OnProbed(hub, answer); });
    }
  }

 private:
  void OnProbed(const std::string& hub, const absl::StatusOr<wire::RelayResponse>& answer) {
    awaited_.erase(hub);
    if (answer.ok()) by_version_.emplace(answer->members_version(), hub);
    if (awaited_.empty()) {
      next_ = driver_.loop().After({}, [this] { Fetch(); });
    } else if (answer.ok() && by_version_.size() == (calls_.size() + 1) / 2) {
      next_ = driver_.loop().After(kStragglerTime, [this] { Fetch(); });
    }
  }

  void EndProbes() {
    calls_.clear();
    for (const std::string& hub : std::exchange(awaited_, {}))
      peers_.NoteSilent(hub, driver_.state().now.boot);
  }

  void Fetch() {
    EndProbes();
    const int64_t newest = by_version_.empty() ? -1 : by_version_.rbegin()->first;
    if (!own_.withheld() && newest <= own_.members_version())
      return Finish(std::make_shared<wire::Roster>(own_));
    if (newest < own_.members_version()) return Finish(nullptr);
    const std::string hub = by_version_.extract(std::prev(by_version_.end())).mapped();
    wire::RelayRequest request;
    request.set_want_addresses(true);
    next_ = peers_.Ask(hub, request, [this](const absl::StatusOr<wire::RelayResponse>& answer) {
      // A hub that has been replaced no longer has the addresses.
      if (!answer.ok() || answer->addresses().empty()) return Fetch();
      const auto whole = std::make_shared<wire::Roster>(own_);
      *whole->mutable_addresses() = answer->addresses();
      whole->set_members_version(answer->members_version());
      Finish(whole);
    });
  }

  void Finish(std::shared_ptr<const wire::Roster> whole) {
    limit_ = {};
    next_ = driver_.loop().After({}, [done = done_, whole = std::move(whole)] { done(whole); });
  }

  Driver& driver_;
  Peers& peers_;
  const Done done_;
  const wire::Roster own_;
  Subscription limit_;
  std::set<std::string> awaited_;
  // The hubs that have answered.
  std::multimap<int64_t, std::string> by_version_;
  std::map<std::string, Subscription> calls_;
  Subscription next_;
};

}  // namespace

Subscription SurveySet(Driver& driver, Peers& peers, absl::Duration time_limit,
                       std::function<void(std::shared_ptr<const wire::Roster>)> done) {
  return Owning(std::make_shared<SetSurvey>(driver, peers, time_limit, std::move(done)));
}

}  // namespace allstop::agent
