#pragma once

// The HTTP transport's interface. The rest of the server sees no sockets and no Boost.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onebit::server {

using Headers = std::vector<std::pair<std::string, std::string>>;

// The kind of address that a listener is bound to. 0.0.0.0 counts as kNetwork, even for a local
// client.
enum class Binding { kLoopback, kUnixSocket, kNetwork };

struct HttpRequest {
  std::string method;
  // Percent-decoded and without --api-prefix, once HttpHandler::check_headers has run.
  std::string path;
  std::string query;
  Headers headers;  // with names in lower case
  std::string body;
  std::shared_ptr<void> body_charge;  // counts `body` against HttpOptions::pending_body_bytes
  Binding binding = Binding::kLoopback;
  // The API key that the request matched, or empty on a server with no keys. Requests share cached
  // prompts only if theirs are equal. Never log it.
  std::string api_key;

  std::optional<std::string_view> header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return std::nullopt;
  }
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string type = "application/json; charset=utf-8";
  Headers headers;
};

// Placeholder for an event's sequence number in a stream. Serialised JSON never contains this byte.
constexpr char kNumberMark = '\x01';

// A stream's media type, and the events that the transport writes into it by itself.
struct StreamKeepalive {
  std::string heartbeat;    // sent when the stream has had no output for a while; may be empty
  std::string abort_event;  // the last event, if the server shuts down first
  // Whether each kNumberMark in the stream, in `heartbeat` and `abort_event` too, is replaced by a
  // count from 0.
  bool numbered = false;
  std::string type = "text/event-stream; charset=utf-8";
};

// Sends one request's response. Call either send(), or begin_stream(), any number of write() and
// then end(). It is thread-safe and never blocks. Calls after the response has ended are dropped.
// It must not be used after its server is destroyed.
class Responder {
 public:
  virtual ~Responder() = default;

  // Call before the response begins.
  virtual void add_header(std::string name, std::string value) = 0;
  virtual void send(HttpResponse response) = 0;
  virtual void begin_stream(StreamKeepalive keepalive) = 0;
  virtual void write(std::string text) = 0;
  virtual void end(std::string text) = 0;

  // Whether the client has disconnected or the response has ended.
  virtual bool gone() const = 0;
};

// Receives requests. Its methods run on the network thread, so they must not block or take long.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Called once the headers have arrived, before the body is read. It may change the request, or
  // return a response that ends it. `response_headers` are added to whatever response is sent.
  virtual std::optional<HttpResponse> check_headers(HttpRequest& request,
                                                    Headers& response_headers) = 0;
  // Called once the whole body has arrived.
  virtual void handle(HttpRequest request, std::shared_ptr<Responder> responder) = 0;
  // Formats an error that the transport found, such as a body that is too large.
  virtual HttpResponse format_error(int status, const std::string& message) = 0;
};

struct HttpOptions {
  // Names, IP addresses, or paths of Unix sockets, which end in ".sock".
  std::vector<std::string> hosts{"127.0.0.1"};
  int port = 8080;  // 0 for any free one
  // Seconds that a connection may stay idle, a request may take to arrive, and a client may go
  // without reading.
  double timeout = 60;
  double heartbeat = 10;  // seconds of silence before a stream gets a keep-alive; 0 for never
  int connections = 1024;
  size_t header_bytes = size_t{64} << 10;
  size_t body_bytes = size_t{16} << 20;
  size_t pending_body_bytes = size_t{256} << 20;  // for all bodies not yet parsed, together
};

class HttpServer {
 public:
  explicit HttpServer(const HttpOptions& options);  // binds and listens, or throws
  ~HttpServer();

  std::vector<std::string> urls() const;  // one for each listener
  bool on_network() const;                // whether any listener is Binding::kNetwork

  // Starts the network thread, which serves until stop(). `handler` must live until then.
  void start(HttpHandler& handler);
  void stop();

  // The number of requests that have been read, but whose response has not been fully written.
  int unanswered() const;
  // Ends every open response: a stream with its abort_event, and any other with
  // `response`.
  void abandon_all(HttpResponse response);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onebit::server
