#include "agent/resources/gpu_sources/drm_clients.h"

#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace allstop::resources {
namespace {

// "NUMBER", or "NUMBER UNIT".
int64_t DrmAmount(absl::string_view value) {
  const std::pair<absl::string_view, absl::string_view> words = absl::StrSplit(value, ' ');
  int64_t number = 0;
  if (!absl::SimpleAtoi(words.first, &number)) return 0;
  return number << (words.second == "KiB" ? 10 : words.second == "MiB" ? 20 : 0);
}

// The names are those of amdgpu, i915 and xe. Every kind of work copies, so that says nothing.
void NoteEngine(absl::string_view engine, DrmClient& client) {
  if (engine == "compute" || engine == "ccs") {
    client.computes = true;
  } else if (engine != "dma" && engine != "copy" && engine != "bcs") {
    client.draws = true;
  }
}

}  // namespace

DrmClient ParseDrmClient(absl::string_view fdinfo) {
  DrmClient client;
  // By region. What is resident is preferred to the total, which counts evicted buffers too.
  std::map<absl::string_view, int64_t> regions;
  for (const absl::string_view line : absl::StrSplit(fdinfo, '\n')) {
    const std::pair<absl::string_view, absl::string_view> halves =
        absl::StrSplit(line, absl::MaxSplits(':', 1));
    absl::string_view key = halves.first;
    const absl::string_view value = absl::StripAsciiWhitespace(halves.second);
    // These two are about the device, though they start like keys that are about the client.
    if (absl::StartsWith(key, "drm-engine-capacity-") ||
        absl::StartsWith(key, "drm-total-cycles-")) {
      continue;
    }
    if (key == "drm-client-id") {
      client.id = std::string(value);
    } else if (absl::ConsumePrefix(&key, "drm-engine-") ||
               absl::ConsumePrefix(&key, "drm-cycles-")) {
      if (DrmAmount(value) > 0) NoteEngine(key, client);
    } else if (absl::ConsumePrefix(&key, "drm-resident-")) {
      regions[key] = DrmAmount(value);
    } else if (absl::ConsumePrefix(&key, "drm-memory-") ||
               absl::ConsumePrefix(&key, "drm-total-")) {
      regions.try_emplace(key, DrmAmount(value));
    }
  }
  for (const auto& [region, bytes] : regions) {
    client.all_bytes += bytes;
    if (absl::StartsWith(region, "vram") || absl::StartsWith(region, "local")) {
      client.bytes = client.bytes.value_or(0) + bytes;
    }
  }
  if (!client.bytes && !regions.empty()) client.bytes = client.all_bytes;
  return client;
}

}  // namespace allstop::resources
