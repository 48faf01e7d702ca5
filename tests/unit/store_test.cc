#include <fstream>

#include "common/model/journal.h"
#include "common/model/stored.h"
#include "common/os/files.h"
#include "common/store/sqlite_store.h"
#include "gmock/gmock.h"
#include "tests/unit/scratch.h"

namespace allstop {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

google::protobuf::Duration Value(int seconds) { return ToProto(absl::Seconds(seconds)); }

TEST(SqliteStore, RefusesAFileOfTheOtherKind) {
  const Scratch scratch;
  const std::string path = scratch.path() + "/store.db";
  ASSERT_TRUE(OpenSqliteStore(path, StoreKind::kHead).ok());
  EXPECT_THAT(MessageOf(OpenSqliteStore(path, StoreKind::kAgent).status()),
              HasSubstr("not the store of an Allstop agent"));
}

TEST(SqliteStore, TheFirstWriteRaisesAnOlderFormat) {
  constexpr size_t kLastByteOfUserVersion = 63;
  const Scratch scratch;
  const std::string path = scratch.path() + "/store.db";
  ASSERT_TRUE(OpenSqliteStore(path, StoreKind::kHead).ok());
  std::string file = *ReadFile(path);
  file[kLastByteOfUserVersion] = 1;
  std::ofstream(path) << file;

  ASSERT_TRUE((*OpenSqliteStore(path, StoreKind::kHead))->Load().ok());
  EXPECT_EQ(*ReadFile(path), file);
  ASSERT_TRUE((*OpenSqliteStore(path, StoreKind::kHead))->Write({{"a", "1"}}).ok());
  EXPECT_EQ((*ReadFile(path))[kLastByteOfUserVersion], kStoreFormat);
}

TEST(SqliteStore, ADamagedKeyNeverPassesForAnAbsentOne) {
  for (const char* damaged : {"aistory/150", "zistory/150"}) {
    const Scratch scratch;
    const std::string path = scratch.path() + "/store.db";
    Changes changes;
    for (int i = 100; i < 200; ++i) changes[absl::StrCat("history/", i)] = "";
    ASSERT_TRUE((*OpenSqliteStore(path, StoreKind::kHead))->Write(changes).ok());
    std::ofstream(path, std::ios::in).seekp(ReadFile(path)->find("history/150")) << damaged;

    const auto store = *OpenSqliteStore(path, StoreKind::kHead);
    for (const auto& [key, value] : changes) {
      const absl::StatusOr<Page> page = store->Read({{KeyRange::Only(key)}});
      EXPECT_TRUE(page.ok() ? page->records.contains(key) : absl::IsDataLoss(page.status())) << key;
    }
    EXPECT_TRUE(absl::IsDataLoss(store->LoadWithHistory().status()));
  }
}

TEST(Journal, ChangesDuringAWriteShareTheNext) {
  Journal journal;
  journal.Put("a", Value(1));
  const Revision first = journal.latest();
  ASSERT_TRUE(journal.TakeWrite({}));
  journal.Put("b", Value(1));
  journal.Delete("c");
  EXPECT_FALSE(journal.TakeWrite({}));
  EXPECT_FALSE(journal.Settled(first));

  journal.OnWritten(absl::OkStatus(), {});
  EXPECT_TRUE(journal.Stored(first));
  EXPECT_FALSE(journal.Settled(journal.latest()));
  EXPECT_EQ(journal.TakeWrite({})->size(), 2);
}

TEST(Journal, RetriesAFailedWriteWithoutUndoingNewerChanges) {
  Journal journal;
  journal.Put("kept", Value(1));
  journal.Put("replaced", Value(1));
  journal.TakeWrite({});
  journal.Put("replaced", Value(2));
  journal.OnWritten(absl::UnavailableError("disk full"), {});
  EXPECT_TRUE(journal.Settled(journal.latest()));
  EXPECT_FALSE(journal.Stored(1));
  EXPECT_FALSE(journal.TakeWrite({}));

  EXPECT_THAT(*journal.TakeWrite(absl::Seconds(1)),
              ElementsAre(Pair("kept", Value(1).SerializeAsString()),
                          Pair("replaced", Value(2).SerializeAsString())));
  journal.OnWritten(absl::OkStatus(), absl::Seconds(1));
  EXPECT_TRUE(journal.idle());
  EXPECT_TRUE(journal.error().ok());
}

TEST(Journal, LingersOnlyWithChangesThatAreYetToCome) {
  Journal journal;
  journal.Linger(absl::Seconds(2));
  journal.Put("a", Value(1));
  journal.Linger(absl::Seconds(9));
  EXPECT_FALSE(journal.TakeWrite(absl::Seconds(1)));
  EXPECT_EQ(journal.LingerLeft(absl::Seconds(1)), absl::Seconds(1));
  journal.Put("b", Value(1));
  EXPECT_EQ(journal.TakeWrite(absl::Seconds(2))->size(), 2);
}

TEST(Journal, NobodyWaitsForEverOnADiskThatHangs) {
  Journal journal;
  journal.Put("a", Value(1));
  journal.TakeWrite({});
  journal.TakeWrite(absl::Seconds(5));
  EXPECT_TRUE(journal.Settled(journal.latest()));
  EXPECT_FALSE(journal.Stored(journal.latest()));
}

using StoredValue = Stored<google::protobuf::Duration>;

TEST(Stored, IsWrittenAsItIsWhenTheWriteStarts) {
  Journal journal;
  StoredValue record("a");
  EXPECT_TRUE(journal.idle());
  google::protobuf::Duration& value = record.Edit(journal);
  EXPECT_EQ(record.revision(), journal.latest());
  value = Value(1);
  EXPECT_THAT(*journal.TakeWrite({}), ElementsAre(Pair("a", Value(1).SerializeAsString())));

  record.Edit(journal) = Value(2);
  journal.OnWritten(absl::OkStatus(), {});
  EXPECT_FALSE(journal.Stored(record.revision()));
  EXPECT_THAT(*journal.TakeWrite({}), ElementsAre(Pair("a", Value(2).SerializeAsString())));
}

TEST(Stored, AChangeOutlastsTheRecordsMoveAndItsEnd) {
  Journal journal;
  {
    StoredValue record("a");
    record.Edit(journal) = Value(1);
    const StoredValue moved = std::move(record);
    EXPECT_EQ(moved->seconds(), 1);
  }
  EXPECT_THAT(*journal.TakeWrite({}), ElementsAre(Pair("a", Value(1).SerializeAsString())));
}

TEST(Stored, ALazyChangeWaitsForAnotherToCauseAWrite) {
  Journal journal;
  StoredValue record("a");
  record.EditLazily(journal) = Value(1);
  EXPECT_TRUE(journal.idle());
  EXPECT_FALSE(journal.TakeWrite({}));
  journal.Delete("b");
  EXPECT_THAT(*journal.TakeWrite({}),
              ElementsAre(Pair("a", Value(1).SerializeAsString()), Pair("b", std::nullopt)));
}

TEST(Stored, IsDeletedIfErasedOrNotToBeKept) {
  Journal journal;
  StoredValue erased("erased");
  erased.Edit(journal) = Value(1);
  erased.Erase(journal);
  StoredValue unkept("unkept", Value(1), [](const auto& value) { return value.seconds() > 0; });
  unkept.Edit(journal).Clear();
  EXPECT_THAT(*journal.TakeWrite({}),
              ElementsAre(Pair("erased", std::nullopt), Pair("unkept", std::nullopt)));
}

}  // namespace
}  // namespace allstop
