// Prometheus's text format. Debian has prometheus-cpp only as a shared library, which the packages
// cannot depend on, since its name differs between the systems that they run on.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace allstop::metrics {

using Labels = std::vector<std::pair<std::string, std::string>>;
using Samples = std::map<Labels, double>;

// The lower case of an enum value's name.
std::string LabelValue(absl::string_view enum_name);

class DurationHistogram {
 public:
  // A negative duration, as after a step of the wall clock, counts as zero.
  void Observe(absl::Duration duration);

 private:
  friend class Page;

  // Seconds. A ladder that ends in a kill takes just over its grace, so the usual graces lie just
  // below a bound.
  static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1,  0.25,  0.5,   1.0,    2.5,
                                         6.0,  15.0,  35.0, 75.0, 150.0, 330.0, 1000.0, 4000.0};

  std::array<int64_t, kBounds.size()> at_most_{};
  int64_t count_ = 0;
  absl::Duration sum_;
};

// The answer to one scrape. Each method adds a whole metric, or nothing if there are no samples.
// Names and help texts are the program's own, and are not escaped.
class Page {
 public:
  static constexpr char kContentType[] = "text/plain; version=0.0.4; charset=utf-8";

  void Gauge(absl::string_view name, absl::string_view help, double value);
  void Gauges(absl::string_view name, absl::string_view help, const Samples& samples);
  void Counter(absl::string_view name, absl::string_view help, double value);
  void Counters(absl::string_view name, absl::string_view help, const Samples& samples);
  void Histogram(absl::string_view name, absl::string_view help,
                 const DurationHistogram& histogram);

  const std::string& text() const { return text_; }

 private:
  void AddFamily(absl::string_view name, absl::string_view help, absl::string_view type,
                 const Samples& samples);
  void AddHeader(absl::string_view name, absl::string_view help, absl::string_view type);
  void AddSample(absl::string_view name, const Labels& labels, double value);

  std::string text_;
};

}  // namespace allstop::metrics
