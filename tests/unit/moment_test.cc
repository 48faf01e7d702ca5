#include "cli/syntax/moment.h"

#include <map>

#include "gtest/gtest.h"

namespace allstop {
namespace {

TEST(Moment, ReadsWhatPeopleTypeInTheirOwnZone) {
  const absl::TimeZone zone = absl::FixedTimeZone(2 * 3600);
  const absl::Time now = absl::FromCivil(absl::CivilSecond(2027, 3, 1, 9, 30, 0), zone);
  for (const auto& [text, expected] :
       std::map<std::string, std::string>{{"90m", "03-01 08:00:00"},
                                          {"2h ago", "03-01 07:30:00"},
                                          {"Today", "03-01 00:00:00"},
                                          {"yesterday", "02-28 00:00:00"},
                                          {"yesterday 8:15", "02-28 08:15:00"},
                                          {"08:15", "03-01 08:15:00"},
                                          {"22:30", "02-28 22:30:00"},
                                          {"2027-02-27", "02-27 00:00:00"},
                                          {" 2027-02-27 22:30:05 ", "02-27 22:30:05"},
                                          {"2027-02-27T22:30:05.5Z", "02-28 00:30:05"},
                                          {"2027-02-27T22:30-05:00", "02-28 05:30:00"}}) {
    const absl::StatusOr<absl::Time> time = ParseMoment(text, now, zone);
    ASSERT_TRUE(time.ok()) << time.status();
    EXPECT_EQ(absl::FormatTime("%m-%d %H:%M:%S", *time, zone), expected) << text;
  }
  for (const char* text :
       {"", "-2h", "25:00", "2027-02-30", "2027-03-02", "last night", "infinite-past"}) {
    EXPECT_FALSE(ParseMoment(text, now, zone).ok()) << text;
  }
}

}  // namespace
}  // namespace allstop
