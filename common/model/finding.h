// The results of `allstop doctor`, as head and agent make them.
#pragma once

#include <string>

#include "allstop/v1/node.pb.h"
#include "common/base/printable.h"
#include "common/base/status.h"

namespace allstop {

// A failure with the message of `verdict`, or else OK with the detail `if_ok`.
inline v1::Finding MakeFinding(const std::string& check, const absl::Status& verdict,
                               const std::string& if_ok) {
  v1::Finding finding;
  finding.set_check(check);
  finding.set_severity(verdict.ok() ? v1::Finding::OK : v1::Finding::FAILURE);
  finding.set_detail(Printable(verdict.ok() ? if_ok : MessageOf(verdict)));
  return finding;
}

inline v1::Finding MakeWarning(const std::string& check, const std::string& detail) {
  v1::Finding finding = MakeFinding(check, absl::OkStatus(), detail);
  finding.set_severity(v1::Finding::WARNING);
  return finding;
}

}  // namespace allstop
