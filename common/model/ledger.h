#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/find.h"
#include "common/base/status.h"
#include "common/model/shelf.h"

namespace allstop {

// Jobs or parts by their id. None is ever forgotten, since ids are never reused, so the finished
// ones are shelved. Every look-up takes its item off the shelf unseen; the one thing to mind is
// that a pointer to a finished item lasts only until the next call of Shelve.
//
// An Item has `Shelf::Entry Pack() const` and `static Item Unpack(const std::string&)`.
template <typename Item>
class Ledger {
 public:
  friend Item* Find(Ledger& ledger, const std::string& id) { return ledger.Fetch(id); }
  friend const Item* Find(const Ledger& ledger, const std::string& id) { return ledger.Fetch(id); }

  bool contains(const std::string& id) const { return Fetch(id) != nullptr; }
  Item& at(const std::string& id) { return FetchKnown(id); }
  const Item& at(const std::string& id) const { return FetchKnown(id); }
  Item& operator[](const std::string& id) {
    Item* known = Fetch(id);
    return known != nullptr ? *known : at_hand_[id];
  }

  // All that are not finished, and some that are.
  std::map<std::string, Item>& at_hand() { return at_hand_; }
  const std::map<std::string, Item>& at_hand() const { return at_hand_; }

  // The packed size of the items that were taken off the shelf, and are not back on it yet.
  size_t bytes_off_shelf() const { return bytes_off_shelf_; }

  // Shelves what is finished now and was the last time round too, but only as much as is done
  // quickly. True if it stopped short; the next call goes on from there.
  template <typename Predicate>
  bool Shelve(Predicate is_finished) {
    constexpr size_t kMostChanged = 64;
    // It grows with what has been looked up, or look-ups could bring back the whole history.
    const size_t most_bytes = (size_t{1} << 20) + bytes_off_shelf_ / 8;
    Shelf::Entries changed;
    size_t bytes = 0;
    auto next = at_hand_.lower_bound(resume_at_);
    while (next != at_hand_.end() && changed.size() < kMostChanged && bytes < most_bytes) {
      const auto& [id, item] = *next;
      if (!is_finished(item) || seen_finished_.insert(id).second) {
        ++next;
        continue;
      }
      Shelf::Entry entry = item.Pack();
      bytes += entry.value.size();
      const auto shelved = as_shelved_.extract(id);
      if (!shelved.empty()) bytes_off_shelf_ -= shelved.mapped().size();
      if (shelved.empty() || shelved.mapped() != entry.value) changed[id] = std::move(entry);
      seen_finished_.erase(id);
      next = at_hand_.erase(next);
    }
    shelf_.Put(std::move(changed));
    resume_at_ = next == at_hand_.end() ? "" : next->first;
    return next != at_hand_.end();
  }

  // For a new ledger, to which none of them has been added.
  void StartWith(Shelf::Entries finished) { shelf_.Put(std::move(finished)); }

  // Up to `most` of the shelved items whose `aging_since` is no later than `time`.
  std::vector<std::string> AgingBy(absl::Time time, size_t most) const {
    std::vector<std::string> ids;
    shelf_.ForEachAgingBy(time, [&](const std::string& id) {
      if (!at_hand_.contains(id)) ids.push_back(id);
      return ids.size() < most;
    });
    return ids;
  }

  // Calls `visit(id, item)` in the order of the ids, until it returns false.
  template <typename Visit>
  friend void ForEachAfter(const Ledger& ledger, const std::string& after, Visit visit) {
    const auto end = ledger.at_hand_.end();
    auto next = ledger.at_hand_.upper_bound(after);
    bool more = true;
    ledger.shelf_.ForEachAfter(after, [&](const std::string& id, const std::string& value) {
      for (; more && next != end && next->first < id; ++next)
        more = visit(next->first, next->second);
      if (more && (next == end || next->first != id)) more = visit(id, Item::Unpack(value));
      return more;
    });
    for (; more && next != end; ++next) more = visit(next->first, next->second);
  }

 private:
  Item* Fetch(const std::string& id) const {
    if (const auto found = at_hand_.find(id); found != at_hand_.end()) return &found->second;
    std::optional<std::string> value = shelf_.Find(id);
    if (!value) return nullptr;
    bytes_off_shelf_ += value->size();
    return &at_hand_.emplace(id, Item::Unpack(as_shelved_[id] = *std::move(value))).first->second;
  }

  Item& FetchKnown(const std::string& id) const {
    Item* item = Fetch(id);
    ALLSTOP_CHECK(item != nullptr);
    return *item;
  }

  // Where both have an id, this one counts.
  mutable std::map<std::string, Item> at_hand_;
  Shelf shelf_;
  // Of the items that were taken off the shelf. One that was only read is not compressed again.
  mutable std::map<std::string, std::string> as_shelved_;
  mutable size_t bytes_off_shelf_ = 0;
  std::set<std::string> seen_finished_;
  std::string resume_at_;
};

}  // namespace allstop
