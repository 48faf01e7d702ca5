// What store.h promises, of each kind of store.
#include <random>

#include "common/store/sqlite_store.h"
#include "gmock/gmock.h"
#include "head/etcd/etcd_store.h"
#include "tests/unit/etcd_server.h"

namespace allstop {
namespace {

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
      const absl::StatusOr<Records> records = store_->Load();
      ASSERT_EQ(records.status(), absl::OkStatus());
      EXPECT_EQ(records->size(), expected_.size());
      EXPECT_TRUE(*records == expected_);
    }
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
    for (const char* key : {"a", "a0", "b"}) {
      if (random() % 3 == 0) continue;
      changes[key] = Noise(sizes[random() % sizes.size()], random);
      if (random() % 5 == 0) changes[key].reset();
    }
    Write(changes);
    if (random() % 3 == 0) ExpectAllThatWasWritten();
    if (random() % 3 == 0) Reopen();
  }
  ExpectAllThatWasWritten();
}

INSTANTIATE_TEST_SUITE_P(Stores, StoreContract, testing::Values("sqlite", "etcd"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace allstop
