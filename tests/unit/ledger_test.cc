#include "common/model/ledger.h"

#include <random>

#include "gmock/gmock.h"

namespace allstop {
namespace {

struct Item {
  Shelf::Entry Pack() const {
    return {absl::StrCat(age, ":", text),
            age == 0 ? std::nullopt : std::optional(absl::FromUnixSeconds(age))};
  }
  static Item Unpack(const std::string& packed) {
    return {std::stoi(packed), packed.substr(packed.find(':') + 1)};
  }
  bool operator==(const Item&) const = default;

  int age = 0;
  std::string text;
};

bool IsFinished(const Item& item) { return !item.text.starts_with("open"); }

using Listing = std::vector<std::pair<std::string, Item>>;

Listing List(const Ledger<Item>& ledger, const std::string& after, size_t most) {
  Listing listed;
  ForEachAfter(ledger, after, [&](const std::string& id, const Item& item) {
    listed.emplace_back(id, item);
    return listed.size() < most;
  });
  return listed;
}

class LedgerProperties : public testing::TestWithParam<int> {
 protected:
  int Below(int limit) { return std::uniform_int_distribution(0, limit - 1)(random_); }
  std::string AnyId() { return absl::StrCat("job", Below(600)); }

  void Play(int steps) {
    for (int step = 0; step < steps; ++step) {
      const std::string id = AnyId();
      if (Below(2) == 0) {
        const int size = Below(40) == 0 ? 40'000 : Below(900);
        const Item item{Below(50), (Below(9) == 0 ? "open" : "") + std::string(size, id.back())};
        ledger_[id] = model_[id] = item;
      } else {
        ASSERT_EQ(ledger_.contains(id), model_.contains(id));
        if (model_.contains(id)) {
          ASSERT_EQ(ledger_.at(id), model_.at(id));
        }
      }
      if (Below(20) == 0) ledger_.Shelve(IsFinished);
    }
  }

  void ShelveAll() {
    for (int round = 0; round < 20; ++round) ledger_.Shelve(IsFinished);
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
  Ledger<Item> ledger_;
  std::map<std::string, Item> model_;
};

TEST_P(LedgerProperties, ReadsAndListsLikeAMap) {
  for (int round = 0; round < 15; ++round) {
    ASSERT_NO_FATAL_FAILURE(Play(100));
    const std::string after = AnyId();
    const size_t most = 1 + Below(300);
    Listing expected(model_.upper_bound(after), model_.end());
    expected.resize(std::min(most, expected.size()));
    ASSERT_EQ(List(ledger_, after, most), expected);
  }
  ShelveAll();
  EXPECT_EQ(List(ledger_, "", 1000), Listing(model_.begin(), model_.end()));
}

TEST_P(LedgerProperties, KeepsOnlyWhatIsOpenAtHandAndFindsWhatHasAged) {
  ASSERT_NO_FATAL_FAILURE(Play(1000));
  ShelveAll();
  std::map<std::string, Item> open;
  std::vector<std::string> aged;
  for (const auto& [id, item] : model_) {
    if (!IsFinished(item)) open[id] = item;
    if (IsFinished(item) && item.age != 0 && item.age <= 10) aged.push_back(id);
  }
  EXPECT_EQ(ledger_.at_hand(), open);
  EXPECT_EQ(ledger_.AgingBy(absl::FromUnixSeconds(10), 1000), aged);
  EXPECT_THAT(ledger_.AgingBy(absl::FromUnixSeconds(10), 1), testing::ElementsAre(aged.at(0)));
}

INSTANTIATE_TEST_SUITE_P(Seeds, LedgerProperties, testing::Range(1, 6));

TEST(Ledger, ItemsThatAreReadAllTheTimeKeepNoneFromAging) {
  Ledger<Item> ledger;
  for (int i = 0; i < 200; ++i) ledger[absl::StrCat("polled", i)] = {50, std::string(20'000, 'x')};
  ledger["unread"] = {1, "text"};
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < 200; ++i) ASSERT_TRUE(ledger.contains(absl::StrCat("polled", i)));
    ledger.Shelve(IsFinished);
  }
  EXPECT_THAT(ledger.AgingBy(absl::FromUnixSeconds(10), 10), testing::ElementsAre("unread"));
}

}  // namespace
}  // namespace allstop
