#include "common/model/history.h"

#include "gmock/gmock.h"
#include "tests/sim/select.h"

namespace allstop {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Pair;

TEST(HistoryKeys, TheIndexIsInTheOrderOfTheEndTimes) {
  const auto at = absl::FromUnixSeconds;
  const Records index = {{EndTimeKey(at(9), "z"), ""},
                         {EndTimeKey(at(10), "y"), ""},
                         {EndTimeKey(at(11), "x"), ""},
                         {HistoryKey("x"), ""}};
  std::vector<std::string> ids;
  for (const auto& [key, value] : Select(index, {{EndedBy(at(10))}}).records) {
    ids.push_back(IdInKey(key));
  }
  EXPECT_THAT(ids, ElementsAre("z", "y"));
  EXPECT_THAT(Select(index, {{EndedBy(absl::InfinitePast())}}).records, IsEmpty());
  EXPECT_THAT(Select(index, {{HistoryAfter("")}}).records, ElementsAre(Key(HistoryKey("x"))));
  EXPECT_THAT(Select(index, {{HistoryAfter("x")}}).records, IsEmpty());
}

class LookUp : public testing::Test {
 protected:
  void Answer(const absl::StatusOr<Page>& page, AwakeTime now = {}) {
    look_ups_.OnRead(page, now, [this](const std::string& id, const std::string& value) {
      found_[id] = value;
      return absl::OkStatus();
    });
  }

  LookUps look_ups_;
  Records found_;
};

TEST_F(LookUp, ReadsOnlyWhatIsNotInMemory) {
  look_ups_.Pin("in-memory", /*in_memory=*/true);
  EXPECT_EQ(look_ups_.Result("in-memory"), absl::OkStatus());
  EXPECT_TRUE(look_ups_.idle());

  look_ups_.Pin("old", /*in_memory=*/false);
  look_ups_.Pin("new", /*in_memory=*/false);
  const Query query = *look_ups_.TakeRead({});
  EXPECT_EQ(look_ups_.Result("new"), std::nullopt);
  Answer(Select({{HistoryKey("old"), "1"}, {HistoryKey("older"), "2"}}, query));
  EXPECT_THAT(found_, ElementsAre(Pair("old", "1")));
  EXPECT_EQ(look_ups_.Result("new"), absl::OkStatus());
  EXPECT_TRUE(look_ups_.idle());
}

TEST_F(LookUp, APageThatStopsShortSaysNothingOfTheRest) {
  const Records records = {{HistoryKey("a"), std::string(2 << 20, 'a')}, {HistoryKey("b"), "b"}};
  for (const char* id : {"a", "b"}) look_ups_.Pin(id, /*in_memory=*/false);
  Answer(Select(records, *look_ups_.TakeRead({})));
  EXPECT_EQ(look_ups_.Result("b"), std::nullopt);
  Answer(Select(records, *look_ups_.TakeRead({})));
  EXPECT_THAT(found_, ElementsAre(Key("a"), Key("b")));
}

TEST_F(LookUp, ADamagedRecordKeepsNoOtherFromBeingRead) {
  const absl::Status damage = absl::DataLossError("bad checksum");
  for (const char* id : {"damaged", "whole"}) look_ups_.Pin(id, /*in_memory=*/false);
  look_ups_.TakeRead({});
  Answer(damage);
  EXPECT_EQ(look_ups_.Result("whole"), std::nullopt);

  EXPECT_EQ(look_ups_.TakeRead({})->ranges.size(), 1);
  Answer(damage);
  Answer(Select({{HistoryKey("whole"), "1"}}, *look_ups_.TakeRead({})));
  EXPECT_EQ(look_ups_.Result("damaged"), damage);
  EXPECT_EQ(look_ups_.Result("whole"), absl::OkStatus());

  EXPECT_FALSE(look_ups_.TakeRead({}));
  EXPECT_TRUE(look_ups_.TakeRead(absl::Seconds(1)));
}

TEST_F(LookUp, NobodyWaitsBehindAWriteThatIsOverdue) {
  look_ups_.Pin("job", /*in_memory=*/false);
  look_ups_.TakeRead({}, /*write_overdue=*/true);
  EXPECT_TRUE(absl::IsDeadlineExceeded(*look_ups_.Result("job")));
}

TEST_F(LookUp, NobodyWaitsForEverOnADiskThatHangs) {
  look_ups_.Pin("first", /*in_memory=*/false);
  look_ups_.TakeRead({});
  look_ups_.TakeRead(absl::Seconds(5));
  look_ups_.Pin("second", /*in_memory=*/false);
  for (const char* id : {"first", "second"}) {
    EXPECT_TRUE(absl::IsDeadlineExceeded(*look_ups_.Result(id)));
  }
  Answer(Page());
  EXPECT_EQ(look_ups_.Result("first"), absl::OkStatus());
  EXPECT_EQ(look_ups_.Result("second"), std::nullopt);
}

}  // namespace
}  // namespace allstop
