#pragma once

// All that the rest of the server sees of HTTP and sockets.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onebit::server {

using Headers = std::vector<std::pair<std::string, std::string>>;

// The kind of address that a listener is bound to. 0.0.0.0 is kNetwork for every client.
enum class Binding { kLoopback, kUnixSocket, kNetwork };

struct HttpRequest {
  std::string method;
  std::string path;  // percent-decoded and without --api-prefix, once HttpHandler::screen has run
  std::string query;
  Headers headers;  // with names in lower case
  std::string body;
  std::shared_ptr<void> body_charge;  // keeps `body` counted in the budget for pending bodies
  Binding binding = Binding::kLoopback;
  // The API key that the request matched, or empty on a server with no keys. Requests share cached
  // prompts only if theirs are equal. Never log it.
  std::string cache_scope;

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

constexpr char kNumberMark = '\x01';  // JSON never holds it

// What the transport says by itself in a stream of server-sent events.
struct StreamFillers {
  std::string heartbeat;  // when it has been quiet for a while
  std::string farewell;   // when the server abandons it
  bool numbered =
      false;  // each kNumberMark in the stream, these two included, is sent as a count from 0
};

// The way back for one request: either send(), or begin_stream(), any writes, and end(). Any thread
// may use it, nothing blocks, and whatever comes after the response has ended is dropped. It must
// not be used once its server is destroyed.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void add_header(std::string name, std::string value) = 0;  // before any of these
  virtual void send(HttpResponse response) = 0;
  virtual void begin_stream(StreamFillers fillers) = 0;
  virtual void write(std::string text) = 0;
  virtual void end(std::string text) = 0;

  // Whether nobody is waiting for more.
  virtual bool gone() const = 0;
};

// Called on the one network thread, so nothing in it may block or take long.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Sees a request before its body is read. It may amend it or answer it, and may name headers that
  // any response must carry.
  virtual std::optional<HttpResponse> screen(HttpRequest& request, Headers& response_headers) = 0;
  virtual void handle(HttpRequest request, std::shared_ptr<Responder> responder) = 0;
  // The response for a fault that the transport has found.
  virtual HttpResponse refusal(int status, const std::string& message) = 0;
};

struct HttpOptions {
  // Names, IP addresses, or paths of Unix sockets, which end in ".sock".
  std::vector<std::string> hosts{"127.0.0.1"};
  int port = 8080;  // 0 for any free one
  // Seconds: for a connection to stay idle, for a request to arrive whole, and for a client to take
  // what it is sent.
  double timeout = 60;
  double heartbeat = 10;  // seconds; 0 for none
  int connections = 1024;
  size_t header_bytes = size_t{64} << 10;
  size_t body_bytes = size_t{16} << 20;
  size_t pending_body_bytes = size_t{256} << 20;  // of all bodies that have not yet been parsed
};

class HttpServer {
 public:
  explicit HttpServer(const HttpOptions& options);  // listens, or throws
  ~HttpServer();

  std::vector<std::string> urls() const;  // one for each listener
  bool on_network() const;                // whether any listener is

  // Serves on a thread of its own until stop(), which the handler must outlive.
  void start(HttpHandler& handler);
  void stop();

  // Requests that have been read and whose response has not yet been written to its end.
  int unanswered() const;
  // Ends every open response: a stream with its farewell, any other with this.
  void abandon_all(HttpResponse response);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace onebit::server
