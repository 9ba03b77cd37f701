#include "server/api/vertex.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <memory>
#include <utility>

#include "base/fail.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxInstances = 128;

// The replies to one Vertex AI request. Each of its `instances` (sub-requests) writes only its own
// entry.
struct Predictions {
  Predictions(std::shared_ptr<Responder> responder, size_t count)
      : client(std::move(responder)), replies(count), unanswered(count) {}

  void send() const { client->send(json_response(Json::object({{"predictions", replies}}))); }

  const std::shared_ptr<Responder> client;
  std::vector<Json> replies;
  std::atomic<size_t> unanswered;
};

// Takes the response to one of a Vertex AI request's `instances`. They cannot ask for a stream, so
// only send() is called.
class InstanceResponder final : public Responder {
 public:
  InstanceResponder(std::shared_ptr<Predictions> batch, size_t index)
      : batch_(std::move(batch)), index_(index) {}

  void send(HttpResponse response) override {
    if (answered_.exchange(true)) return;
    batch_->replies[index_] = Json::raw(std::move(response.body));
    if (--batch_->unanswered == 0) batch_->send();
  }
  bool gone() const override { return answered_ || batch_->client->gone(); }

  void add_header(std::string /*name*/, std::string /*value*/) override {}
  void begin_stream(StreamKeepalive /*keepalive*/) override {}
  void write(std::string /*text*/) override {}
  void end(std::string /*text*/) override {}

 private:
  const std::shared_ptr<Predictions> batch_;
  const size_t index_;
  std::atomic<bool> answered_ = false;
};

// A path's name in camel case: "/v1/chat/completions" is "chatCompletions".
std::string format_name(std::string_view path) {
  path.remove_prefix(path.starts_with("/v1/") ? 4 : 1);
  std::string name;
  bool starts_word = false;
  for (const char letter : path) {
    const bool is_separator = letter == '/' || letter == '-' || letter == '_';
    if (!is_separator) name += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
    starts_word = is_separator;
  }
  return name;
}

const PredictTarget& find_target(const Field& instance, const std::vector<PredictTarget>& targets) {
  if (!instance.is_object()) instance.must_be("an object");
  const Field format = instance["@requestFormat"];
  const auto found = std::ranges::find_if(targets, [&](const PredictTarget& target) {
    return format.is(target.path) || format.is(format_name(target.path));
  });
  if (found == targets.end())
    format.must_be("a route's name or path, such as chatCompletions or /v1/embeddings");
  return *found;
}

}  // namespace

void predict(const ParsedRequest& parsed, const std::vector<PredictTarget>& targets) {
  const Field instances = parsed.body["instances"];
  if (!instances.is_array() || instances.size() > kMaxInstances)
    instances.must_be(fmt::format("an array of at most {} requests", kMaxInstances));
  const auto batch = std::make_shared<Predictions>(parsed.responder, instances.size());
  if (instances.size() == 0) return batch->send();
  for (size_t i = 0; i < instances.size(); ++i) {
    const Field instance = instances.at(i);
    const auto request = std::make_shared<HttpRequest>(*parsed.request);
    const auto responder = std::make_shared<InstanceResponder>(batch, i);
    try {
      const PredictTarget& target = find_target(instance, targets);
      if (instance["stream"].boolean() == true) instance["stream"].must_be("false in a prediction");
      request->path = target.path;
      target.work({request, instance, responder, parsed.queue_ticket});
    } catch (const std::exception&) {
      responder->send(failure_response(*request));
    }
  }
}

}  // namespace onebit::server
