#include "common/metrics/page.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/printable.h"

namespace allstop::metrics {
namespace {

std::string Number(double value) { return absl::StrFormat("%.15g", value); }

// Printable leaves no line feed, and no byte that is not UTF-8.
std::string Escape(absl::string_view value) {
  return absl::StrReplaceAll(Printable(value), {{"\\", "\\\\"}, {"\"", "\\\""}});
}

}  // namespace

std::string LabelValue(absl::string_view enum_name) { return absl::AsciiStrToLower(enum_name); }

void DurationHistogram::Observe(absl::Duration duration) {
  duration = std::max(duration, absl::ZeroDuration());
  for (size_t i = 0; i < kBounds.size(); ++i) {
    if (absl::ToDoubleSeconds(duration) <= kBounds[i]) ++at_most_[i];
  }
  ++count_;
  sum_ += duration;
}

void Page::Gauge(absl::string_view name, absl::string_view help, double value) {
  Gauges(name, help, {{Labels(), value}});
}

void Page::Gauges(absl::string_view name, absl::string_view help, const Samples& samples) {
  AddFamily(name, help, "gauge", samples);
}

void Page::Counter(absl::string_view name, absl::string_view help, double value) {
  Counters(name, help, {{Labels(), value}});
}

void Page::Counters(absl::string_view name, absl::string_view help, const Samples& samples) {
  AddFamily(name, help, "counter", samples);
}

void Page::Histogram(absl::string_view name, absl::string_view help,
                     const DurationHistogram& histogram) {
  AddHeader(name, help, "histogram");
  const std::string bucket = absl::StrCat(name, "_bucket");
  for (size_t i = 0; i < DurationHistogram::kBounds.size(); ++i) {
    AddSample(bucket, {{"le", Number(DurationHistogram::kBounds[i])}}, histogram.at_most_[i]);
  }
  AddSample(bucket, {{"le", "+Inf"}}, histogram.count_);
  AddSample(absl::StrCat(name, "_sum"), {}, absl::ToDoubleSeconds(histogram.sum_));
  AddSample(absl::StrCat(name, "_count"), {}, histogram.count_);
}

void Page::AddFamily(absl::string_view name, absl::string_view help, absl::string_view type,
                     const Samples& samples) {
  if (!samples.empty()) AddHeader(name, help, type);
  for (const auto& [labels, value] : samples) AddSample(name, labels, value);
}

void Page::AddHeader(absl::string_view name, absl::string_view help, absl::string_view type) {
  absl::StrAppend(&text_, "# HELP ", name, " ", help, "\n# TYPE ", name, " ", type, "\n");
}

void Page::AddSample(absl::string_view name, const Labels& labels, double value) {
  absl::StrAppend(&text_, name);
  const char* separator = "{";
  for (const auto& [label, text] : labels) {
    absl::StrAppend(&text_, std::exchange(separator, ","), label, "=\"", Escape(text), "\"");
  }
  absl::StrAppend(&text_, labels.empty() ? " " : "} ", Number(value), "\n");
}

}  // namespace allstop::metrics
