#pragma once

#include <sys/socket.h>

#include <list>
#include <map>

#include "agent/daemon/api/cancel_retrier.h"
#include "agent/daemon/api/peers.h"
#include "agent/daemon/api/user_names.h"
#include "agent/daemon/driver/driver.h"
#include "allstop/internal/v1/caller.pb.h"
#include "common/part/socket_peer.h"

namespace allstop::agent {

// Serves `allstop exec` and the far side of ssh on the agent's Unix socket. It only gets a caller a
// part and a keeper: the caller starts the command itself, so the agent runs nothing on its behalf.
// The same socket takes an account's requests about its own jobs.
class ExecServer {
 public:
  ExecServer(Driver& driver, UserNames& names, Peers& peers, CancelRetrier& retrier)
      : driver_(driver), names_(names), peers_(peers), retrier_(retrier) {}

  absl::Status Listen();

 private:
  struct Caller {
    Fd socket;
    Peer peer;
    Subscription watch;
    // Until the request has come, and until the caller is told of a delay.
    Subscription timer;
    // An inquiry, or else the look-up of the user's name and then the admission.
    std::optional<Subscription> work;
  };
  using Callers = std::list<Caller>;

  void Accept();
  void Read(Callers::iterator caller);
  void Inquire(Callers::iterator caller, const std::string& job_id);
  void InquireAboutSshNodes(Callers::iterator caller, const std::string& job_id);
  void PlaceRemoteCommand(Callers::iterator caller, wire::ExecRequest request);
  void AnswerAboutOwnJobs(Callers::iterator caller, const wire::OwnJobsRequest& request);
  void SendInPieces(Callers::iterator caller, const std::shared_ptr<const std::string>& bytes,
                    size_t sent);
  // Runs `serve` with the name of the caller's account, once that account's rate allows.
  void InTurn(Callers::iterator caller, std::function<absl::Status(const std::string& user)> serve);
  void AdmitInTurn(Callers::iterator caller, const wire::ExecRequest& request);
  absl::Status RequestPart(Callers::iterator caller, const wire::ExecRequest& request,
                           const std::string& user);
  wire::ExecResponse PlaceOf(const std::string& job_id) const;
  void Finish(Callers::iterator caller, const absl::Status& status, wire::ExecResponse response);

  Driver& driver_;
  UserNames& names_;
  Peers& peers_;
  CancelRetrier& retrier_;
  Fd listener_;
  Subscription listener_watch_;
  Callers callers_;
  // When each account that has started a job will be allowed a whole burst again.
  std::map<uid_t, BootTime> rested_at_;
};

}  // namespace allstop::agent
