#include "agent/resources/http/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <functional>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "boost/beast/http/buffer_body.hpp"
#include "boost/beast/http/parser.hpp"
#include "common/os/background.h"

namespace allstop::resources {
namespace {

namespace http = boost::beast::http;
using RequestParser = http::request_parser<http::buffer_body>;
using ResponseParser = http::response_parser<http::buffer_body>;

constexpr size_t kPiece = 64 << 10;
// Beast throws at a longer field.
constexpr uint32_t kLongestHead = UINT16_MAX - 8;
constexpr size_t kLongestKeptBody = 16 << 20;

}  // namespace

// One of the two sockets. A thread may read from it while another writes to it.
class RelayedSocket {
 public:
  explicit RelayedSocket(Fd socket) : socket_(std::move(socket)) { fcntl(fd(), F_SETFL, 0); }

  int fd() const { return socket_.get(); }

  // Adds to `pending`, and returns what it has added. That is nothing at the end of the stream, or
  // if `other` has hung up or had one of its events first.
  absl::string_view Read(pollfd other = {.fd = -1}) {
    std::array<pollfd, 2> watched = {{{.fd = fd(), .events = POLLIN}, other}};
    TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1));
    std::array<char, kPiece> piece;
    const ssize_t count = watched[0].revents == 0 ? 0 : read(fd(), piece.data(), piece.size());
    if (count <= 0) return {};
    pending.append(piece.data(), count);
    return absl::string_view(pending).substr(pending.size() - count);
  }

  bool Write(absl::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
      if (count < 0) return false;
      bytes.remove_prefix(count);
    }
    return true;
  }

  // What has been read, and not yet parsed.
  std::string pending;

 private:
  Fd socket_;
};

namespace {

template <typename Parser>
void LiftLimits(Parser& parser) {
  parser.header_limit(kLongestHead);
  parser.body_limit(UINT64_MAX);
}

struct Piece {
  // As it was sent, with the framing.
  std::string raw;
  std::string body;
};

// Takes the parser a step further, and calls `read` whenever `pending` is not enough for that. No
// step goes past the end of a head or of a message.
template <typename Parser>
std::optional<Piece> Parse(Parser& parser, std::string& pending,
                           const std::function<bool()>& read) {
  do {
    if (pending.empty()) continue;
    std::string body(pending.size(), '\0');
    http::buffer_body::value_type& room = parser.get().body();
    room.data = body.data();
    room.size = body.size();
    boost::beast::error_code error;
    const size_t used =
        parser.put(boost::asio::const_buffer(pending.data(), pending.size()), error);
    if (error && error != http::error::need_more) break;
    if (used == 0) continue;
    body.resize(body.size() - room.size);
    Piece piece{pending.substr(0, used), std::move(body)};
    pending.erase(0, used);
    return piece;
  } while (read());
  return std::nullopt;
}

// Until the end of `from`, which `to` then sees as the end of its own input.
void Copy(RelayedSocket& from, const RelayedSocket& to) {
  while (to.Write(std::exchange(from.pending, "")) && !from.Read({.fd = to.fd()}).empty()) {
  }
  shutdown(to.fd(), SHUT_WR);
  shutdown(from.fd(), SHUT_RD);
}

// The result is invalid if the machine has no thread to give.
std::future<bool> Alongside(std::function<bool()> work) {
  const auto task = std::make_shared<std::packaged_task<bool()>>(std::move(work));
  std::future<bool> result = task->get_future();
  return StartThread([task] { (*task)(); }) ? std::move(result) : std::future<bool>();
}

absl::string_view Text(boost::beast::string_view text) { return {text.data(), text.size()}; }

absl::Status NoAnswer() { return absl::UnavailableError("the server did not answer"); }

}  // namespace

struct HttpRelay::State {
  enum class End { kOfMessage, kTakenOver, kBroken };

  std::optional<Piece> ParseRequest(pollfd other = {.fd = -1}) {
    return Parse(*request, client.pending, [&] { return !client.Read(other).empty(); });
  }

  std::string Head(const HttpRequest& changed) {
    auto& message = request->get();
    if (changed.body) message.content_length(changed.body->size());
    std::string head = absl::StrCat(changed.method, " ", changed.target, " HTTP/1.",
                                    message.version() % 10, "\r\n");
    for (const auto& field : message) {
      absl::StrAppend(&head, Text(field.name_string()), ": ", Text(field.value()), "\r\n");
    }
    return head + "\r\n";
  }

  bool SendBody() {
    while (!request->is_done()) {
      const std::optional<Piece> piece = ParseRequest({.fd = server.fd()});
      if (!piece) shutdown(server.fd(), SHUT_WR);
      if (!piece || !server.Write(piece->raw)) return false;
    }
    return true;
  }

  // The parser keeps the end of a chunk back until the next one comes, and some clients wait for
  // that end. So bytes are sent on as they are read, and the parser only tells where to stop.
  End PassResponse(bool to_head_request) {
    const auto read = [&] {
      const absl::string_view bytes = server.Read({.fd = client.fd()});
      answered = answered || !bytes.empty();
      return !bytes.empty() && client.Write(bytes);
    };
    for (;;) {
      ResponseParser response;
      LiftLimits(response);
      response.skip(to_head_request);
      while (!response.is_done()) {
        if (!Parse(response, server.pending, read)) return End::kBroken;
        if (!response.is_header_done()) continue;
        // Docker takes a connection over with either kind of head.
        if (response.get().result() == http::status::switching_protocols || response.need_eof()) {
          return End::kTakenOver;
        }
      }
      if (response.get().result_int() >= 200) return End::kOfMessage;
    }
  }

  void CopyBothWays() {
    server.pending.clear();
    const std::future<bool> input = Alongside([this] {
      Copy(client, server);
      return true;
    });
    if (!input.valid()) return;
    Copy(server, client);
    input.wait();
  }

  RelayedSocket client;
  RelayedSocket server;
  std::optional<RequestParser> request;
  bool answered = false;
  bool over = false;
};

HttpRelay::HttpRelay(Fd client, Fd server)
    : state_(new State{RelayedSocket(std::move(client)), RelayedSocket(std::move(server))}) {}

HttpRelay::~HttpRelay() = default;

std::optional<HttpRequest> HttpRelay::Next() {
  if (state_->over) return std::nullopt;
  RequestParser& request = state_->request.emplace();
  LiftLimits(request);
  // A client learns that the server has closed an idle connection from the end of its own.
  const bool idle = std::exchange(state_->answered, false);
  while (!request.is_header_done()) {
    if (!state_->ParseRequest({.fd = idle ? state_->server.fd() : -1, .events = POLLIN})) {
      return std::nullopt;
    }
  }
  return HttpRequest{.method = std::string(Text(request.get().method_string())),
                     .target = std::string(Text(request.get().target()))};
}

absl::Status HttpRelay::ReadBody(HttpRequest& request) {
  std::string& body = request.body.emplace();
  while (!state_->request->is_done()) {
    const std::optional<Piece> piece = state_->ParseRequest();
    if (!piece || body.size() > kLongestKeptBody) return Invalid("the request cannot be read");
    body += piece->body;
  }
  return absl::OkStatus();
}

absl::StatusOr<HttpResponse> HttpRelay::Get(const std::string& target) {
  RelayedSocket& server = state_->server;
  if (!server.Write(absl::StrCat("GET ", target, " HTTP/1.1\r\nHost: localhost\r\n\r\n"))) {
    return NoAnswer();
  }
  const auto read = [&] { return !server.Read({.fd = state_->client.fd()}).empty(); };
  ResponseParser parser;
  HttpResponse response;
  while (!parser.is_done()) {
    const bool in_head = !parser.is_header_done();
    const std::optional<Piece> piece = Parse(parser, server.pending, read);
    if (!piece) return NoAnswer();
    if (in_head) response.head += piece->raw;
    response.body += piece->body;
  }
  response.status = parser.get().result_int();
  return response;
}

bool HttpRelay::ClientHasLeft() const {
  pollfd client{.fd = state_->client.fd()};
  return poll(&client, 1, 0) > 0;
}

absl::Status HttpRelay::Forward(const HttpRequest& request) {
  State& state = *state_;
  state.over = true;
  if (!state.server.Write(state.Head(request) + request.body.value_or(""))) return NoAnswer();
  // A server may respond while it is still reading, as an engine does during a build.
  std::future<bool> sent;
  if (!state.request->is_done()) {
    sent = Alongside([&state] { return state.SendBody(); });
    if (!sent.valid()) return Refused("cannot start a thread");
  }
  const State::End end = state.PassResponse(request.method == "HEAD");
  if (end == State::End::kBroken) {
    shutdown(state.client.fd(), SHUT_RD);
    shutdown(state.server.fd(), SHUT_RD);
  }
  const bool whole = !sent.valid() || sent.get();
  if (end == State::End::kTakenOver) state.CopyBothWays();
  state.over = !whole || end != State::End::kOfMessage;
  return state.answered ? absl::OkStatus() : NoAnswer();
}

void HttpRelay::Answer(absl::string_view status, const std::string& json) {
  State& state = *state_;
  state.over = true;
  // A client that is still writing would take the end of the connection for a broken pipe.
  while (!state.request->is_done() && state.ParseRequest()) {
  }
  const bool bare = state.request->get().method() == http::verb::head;
  state.client.Write(absl::StrCat("HTTP/1.1 ", status,
                                  "\r\nConnection: close\r\nContent-Type: application/json\r\n",
                                  "Content-Length: ", json.size(), "\r\n\r\n", bare ? "" : json));
}

}  // namespace allstop::resources
