#include "head/core/types/older_events.h"

#include "gmock/gmock.h"

namespace allstop::head {
namespace {

v1::Event Numbered(int64_t sequence) {
  v1::Event event;
  event.set_sequence(sequence);
  return event;
}

TEST(OlderEvents, ManyFloodsTogetherPushOutOnlyEachOther) {
  OlderEvents events;
  events.Add("quiet", Numbered(1));
  for (int64_t sequence = 2; sequence < 30'000; ++sequence) {
    events.Add(std::to_string(sequence % 20), Numbered(sequence));
  }
  EXPECT_EQ(events.by_sequence().size(), OlderEvents::kMostInAll);
  EXPECT_TRUE(events.by_sequence().contains(1));
  EXPECT_GT(events.by_sequence().upper_bound(1)->first, 19'900);
}

}  // namespace
}  // namespace allstop::head
