// Carries one client's HTTP/1 connection to a server, and lets its owner see and change each
// request first. Responses pass byte for byte as they come, and so does all that follows once the
// server has taken the connection over for another protocol. Every call blocks.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/os/fd.h"

namespace allstop::resources {

struct HttpRequest {
  std::string method;
  std::string target;
  // Unset unless it has been read. Otherwise it is passed on piece by piece.
  std::optional<std::string> body;
};

struct HttpResponse {
  unsigned status = 0;
  // As it was sent, with the status line.
  std::string head;
  std::string body;
};

class HttpRelay {
 public:
  // Both are stream sockets. Without a valid `server`, requests can only be refused.
  HttpRelay(Fd client, Fd server);
  ~HttpRelay();

  // Waits for the head of the next request. Unset once the connection is over.
  std::optional<HttpRequest> Next();

  // These are for the request that Next has returned. Forward or Answer comes last.

  absl::Status ReadBody(HttpRequest& request);
  // Makes a GET request of its own, which the client does not see.
  absl::StatusOr<HttpResponse> Get(const std::string& target);
  bool ClientHasLeft() const;
  // Returns when the response has ended. Fails only if the client has had none of it.
  absl::Status Forward(const HttpRequest& request);
  // Answers in the server's place, and ends the connection.
  void Answer(absl::string_view status, const std::string& json);

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace allstop::resources
