// What only a store that heads share has to do.
#include <set>
#include <thread>

#include "gmock/gmock.h"
#include "head/etcd/etcd_store.h"
#include "tests/unit/etcd_server.h"

namespace allstop {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr absl::Duration kPatience = absl::Minutes(1);

Records Below(etcd::Client& client, const std::string& folder) {
  return *client.ReadAll(client.settings().prefix + folder, kPatience);
}

etcd::pb::TxnRequest PutRequest(etcd::Client& client, const std::string& key, const char* value) {
  etcd::pb::TxnRequest request;
  *request.add_success() = etcd::Put(client.settings().prefix + key, value);
  return request;
}

TEST(Election, OneLeadsUntilItResigns) {
  etcd::Client& client = EtcdServer::NewClient();
  const etcd::Term first = Elect(client);
  etcd::Candidate second(client, "second");
  EXPECT_EQ(second.Stand()->leader, "test");
  EXPECT_FALSE(second.Stand()->won);
  EXPECT_GT(*etcd::Renew(client, first), first.end);

  ASSERT_TRUE(etcd::Resign(client, first.lease).ok());
  EXPECT_TRUE(second.Stand()->won);
  EXPECT_TRUE(absl::IsAborted(etcd::Renew(client, first).status()));
  EXPECT_TRUE(absl::IsAborted(etcd::Confirm(client, first, kPatience)));
}

TEST(Election, ATransactionThatWasOvertakenHasNoEffect) {
  etcd::Client& client = EtcdServer::NewClient();
  etcd::Transactions transactions(client, Elect(client));
  etcd::Transactions delayed = transactions;
  for (const char* value : {"old", "new"}) {
    ASSERT_TRUE(transactions.Commit(PutRequest(client, "x/key", value), kPatience).ok());
  }
  EXPECT_FALSE(delayed.Commit(PutRequest(client, "x/key", "old"), kPatience).ok());
  EXPECT_THAT(Below(client, "x/"), ElementsAre(Pair("key", "new")));
}

TEST(EtcdStore, ADeposedHeadStoresNothing) {
  etcd::Client& client = EtcdServer::NewClient();
  const etcd::Term first = Elect(client);
  const auto deposed = *OpenEtcdStore(client, first);
  ASSERT_TRUE(deposed->Write({{"a", "1"}}).ok());
  const auto successor = *OpenEtcdStore(client, Elect(client, first.lease));
  EXPECT_TRUE(absl::IsAborted(deposed->Write({{"a", "2"}})));
  EXPECT_TRUE(absl::IsAborted(deposed->Write({{"a", std::string(3 << 20, '2')}})));
  EXPECT_THAT(*successor->Load(), ElementsAre(Pair("a", "1")));
}

TEST(EtcdStore, ALargeWriteThatIsCutShortIsWholeOrAbsent) {
  // The moments are while it is being staged, and while it is being applied.
  for (const char* moment : {"staged/00000000", "staged/whole"}) {
    etcd::Client& client = EtcdServer::NewClient();
    const etcd::Term first = Elect(client);
    int acknowledged = 0;
    std::thread writer([&, store = *OpenEtcdStore(client, first)] {
      for (Changes changes;; ++acknowledged) {
        for (int i = 0; i < 3000; ++i) {
          changes[absl::StrCat(i)] =
              absl::StrCat(absl::Dec(acknowledged + 1, absl::kZeroPad20), std::string(2000, ' '));
        }
        if (!store->Write(changes).ok()) return;
      }
    });
    etcd::pb::RangeRequest look;
    look.set_key(client.settings().prefix + moment);
    while (client.Call<etcd::pb::RangeResponse>(look, kPatience)->kvs().empty()) {
    }
    const etcd::Term second = Elect(client, first.lease);
    writer.join();

    const Records records = *(*OpenEtcdStore(client, second))->Load();
    std::set<int> versions;
    for (const auto& [key, value] : records) versions.insert(std::stoi(value));
    EXPECT_EQ(records.size(), acknowledged == 0 ? 0 : 3000) << moment;
    EXPECT_EQ(versions, acknowledged == 0 ? std::set<int>() : std::set{acknowledged}) << moment;
    EXPECT_THAT(Below(client, "staged/"), IsEmpty());
  }
}

TEST(EtcdStore, TheFirstWriteRaisesAnOlderFormat) {
  etcd::Client& client = EtcdServer::NewClient();
  for (const char* key : {"format", "records/a"}) {
    ASSERT_TRUE(client.Call<etcd::pb::TxnResponse>(PutRequest(client, key, "1"), kPatience).ok());
  }
  const auto store = *OpenEtcdStore(client, Elect(client));
  EXPECT_THAT(*store->Load(), ElementsAre(Pair("a", "1")));
  EXPECT_EQ(Below(client, "")["format"], "1");
  ASSERT_TRUE(store->Write({{"b", "2"}}).ok());
  EXPECT_EQ(Below(client, "")["format"], absl::StrCat(kStoreFormat));
}

TEST(EtcdStore, RefusesANewerFormat) {
  etcd::Client& client = EtcdServer::NewClient();
  ASSERT_TRUE(
      client.Call<etcd::pb::TxnResponse>(PutRequest(client, "format", "99"), kPatience).ok());
  EXPECT_THAT(MessageOf(OpenEtcdStore(client, Elect(client)).status()), HasSubstr("format '99'"));
}

}  // namespace
}  // namespace allstop
