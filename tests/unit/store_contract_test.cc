// What store.h promises, of each kind of store.
#include <random>

#include "common/store/sqlite_store.h"
#include "gmock/gmock.h"
#include "head/etcd/etcd_store.h"
#include "tests/sim/select.h"
#include "tests/unit/etcd_server.h"

namespace allstop {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;

class StoreContract : public testing::TestWithParam<std::string> {
 protected:
  StoreContract() { Reopen(); }

  void Reopen() {
    store_.reset();
    if (GetParam() == "sqlite") {
      store_ = *OpenSqliteStore(scratch_.path() + "/store.db", StoreKind::kHead);
      return;
    }
    if (client_ == nullptr) client_ = &EtcdServer::NewClient();
    term_ = Elect(*client_, term_.lease);
    store_ = *OpenEtcdStore(*client_, term_);
  }

  void Write(const Changes& changes) {
    ASSERT_EQ(store_->Write(changes), absl::OkStatus());
    for (const auto& [key, value] : changes) {
      expected_.erase(key);
      if (value) expected_[key] = *value;
    }
  }

  // Now, and to the next user of the store. The records may be too large to print.
  void ExpectAllThatWasWritten() {
    for (const bool reopened : {false, true}) {
      if (reopened) Reopen();
      Read(Query::Everything());
    }
  }

  // Expects what was written, and returns it.
  Page Read(const Query& query) {
    const absl::StatusOr<Page> page = store_->Read(query);
    EXPECT_EQ(page.status(), absl::OkStatus());
    if (!page.ok()) return {};
    const Page expected = Select(expected_, query);
    EXPECT_EQ(page->records.size(), expected.records.size());
    EXPECT_TRUE(page->records == expected.records);
    EXPECT_EQ(page->resume_at, expected.resume_at);
    return *page;
  }

 private:
  Scratch scratch_;
  etcd::Client* client_ = nullptr;
  etcd::Term term_;
  std::unique_ptr<Store> store_;
  Records expected_;
};

std::string Noise(size_t size, std::mt19937& random) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; i += 97) bytes[i] = static_cast<char>(random());
  return bytes;
}

TEST_P(StoreContract, StartsEmpty) {
  Write({});
  ExpectAllThatWasWritten();
}

TEST_P(StoreContract, KeepsWhatWasWritten) {
  Write({{"a", "1"}, {"a/b", "2"}, {"b", "3"}, {"empty", ""}});
  Write({{"a", std::string("\0\xff", 2)}, {"b", std::nullopt}, {"absent", std::nullopt}});
  ExpectAllThatWasWritten();
}

TEST_P(StoreContract, TakesAJobOnTenThousandNodesInOneWrite) {
  Changes parts = {{"job/big", std::string(1 << 20, 'c')}};
  for (int i = 0; i < 10'000; ++i) parts[absl::StrCat("part/big/node", i)] = std::string(300, 'p');
  Write(parts);
  ExpectAllThatWasWritten();
  for (auto& [key, value] : parts) value.reset();
  Write(parts);
  ExpectAllThatWasWritten();
}

TEST_P(StoreContract, LoadsMoreThanFitsIntoOneMessage) {
  for (int i = 0; i < 140; ++i) Write({{absl::StrCat("job/", i), std::string(500 << 10, 'c')}});
  ExpectAllThatWasWritten();
}

TEST_P(StoreContract, RecordsGrowAndShrink) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the run has to repeat.
  const std::vector<size_t> sizes = {0, 1, 512 << 10, (512 << 10) + 1, 1 << 20, 3 << 20};
  for (int round = 0; round < 24; ++round) {
    Changes changes;
    for (const char* key : {"a", "a0", "b", "history/a"}) {
      if (random() % 3 == 0) continue;
      changes[key] = Noise(sizes[random() % sizes.size()], random);
      if (random() % 5 == 0) changes[key].reset();
    }
    Write(changes);
    if (random() % 3 == 0) ExpectAllThatWasWritten();
    if (random() % 3 == 0) Reopen();
    if (random() % 2 == 0) Read(Query::AllButHistory());
  }
  ExpectAllThatWasWritten();
}

TEST_P(StoreContract, AStartLeavesTheHistoryOut) {
  Write({{"head", "1"}, {"history/id/a", "2"}, {"history0", "3"}, {"job/a", "4"}});
  EXPECT_THAT(Read(Query::AllButHistory()).records,
              ElementsAre(Key("head"), Key("history0"), Key("job/a")));
  ExpectAllThatWasWritten();
}

TEST_P(StoreContract, LooksUpManyKeysAtOnce) {
  Changes changes;
  Query query;
  for (int i = 1000; i < 1600; ++i) {
    const std::string key = absl::StrCat("history/", i);
    if (i % 2 == 0) changes[key] = std::string(i == 1300 ? 2 << 20 : 10, 'v');
    changes[key + "-longer"] = "";
    query.ranges.push_back(KeyRange::Only(key));
  }
  Write(changes);
  EXPECT_EQ(Read(query).records.size(), 300);
  query.most_bytes = 1 << 20;
  EXPECT_EQ(Read(query).resume_at, "history/1302");
  EXPECT_THAT(Read({}).records, IsEmpty());
  EXPECT_THAT(Read({{{"history/1000", "history/1000"}}}).records, IsEmpty());
}

TEST_P(StoreContract, ARangeIsReadInBoundedPages) {
  Changes changes = {{"a", ""}, {"z", ""}};
  for (int i = 100; i < 200; ++i) {
    changes[absl::StrCat("history/", i)] = std::string(i % 40 == 0 ? 600 << 10 : 1000, 'v');
  }
  Write(changes);
  Query query{.ranges = {KeyRange::Below("history/")}, .most_records = 30, .most_bytes = 100'000};
  std::vector<size_t> sizes;
  for (Page page = {.resume_at = "history/"}; page.resume_at;) {
    query.ranges[0].begin = *page.resume_at;
    page = Read(query);
    sizes.push_back(page.records.size());
  }
  EXPECT_THAT(sizes, ElementsAre(21, 30, 10, 30, 9));
}

INSTANTIATE_TEST_SUITE_P(Stores, StoreContract, testing::Values("sqlite", "etcd"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace allstop
