#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/rpc/client.h"

namespace allstop::rpc {

// A cluster's heads, of which at most one leads. A call goes to all of them at once, and stays with
// the first that takes it. So a head that hangs delays nothing, and those that stand by keep a
// connection for the day that they lead.
//
// If none takes a call, its error says what became of each, and has the reason NOT_LEADING if one
// stands by. Further requests may only be written to
// a call that has had a response.
class Heads : public Callee {
 public:
  struct Timing {
    // As in Target.
    absl::Duration connect_timeout = Target().connect_timeout;
    absl::Duration network_timeout = Target().network_timeout;
    // How long to keep asking after all have failed, while one says that it does not lead.
    absl::Duration election_patience;
    // A stream from a head that hangs is merely silent. So this often the others are asked whether
    // they lead, and if one does the call fails as unreachable.
    absl::Duration probe_interval = kNever;
  };

  Heads(const Dialer& dialer, const std::vector<std::string>& addresses);

  // For the calls to come.
  Timing& timing() { return timing_; }

  std::unique_ptr<ClientCall> Start(const Message& request, const Message& response_prototype,
                                    absl::Duration timeout,
                                    std::function<void(Message&)> on_response,
                                    Done on_done) const override;

  struct Pool;

 private:
  std::shared_ptr<Pool> pool_;
  Timing timing_;
};

}  // namespace allstop::rpc
