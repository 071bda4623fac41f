// Messages between this program and one that it has started: a worker of a campaign, or Python,
// whose end is python/shardsim/channel.py.
#pragma once

#include <chrono>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

namespace shardsim {

using Json = nlohmann::ordered_json;
using Bytes = std::span<const std::byte>;

struct Message {
  Json fields;
  std::vector<std::byte> payload;

  const std::string& text(const char* key) const {
    return fields.at(key).get_ref<const std::string&>();
  }
  const std::string& action() const { return text("do"); }
  std::span<const float> floats() const {
    return {reinterpret_cast<const float*>(payload.data()), payload.size() / sizeof(float)};
  }
};

// A number that need not be finite, which travels as hexadecimal text.
double number_in(const Json& text);

// The other end has closed, or has been silent for too long.
class ChannelLost : public std::runtime_error {
 public:
  explicit ChannelLost(bool timed_out)
      : std::runtime_error("a process has ended"), timed_out(timed_out) {}

  bool timed_out;
};

// One thread at a time uses it.
class Channel {
 public:
  // The descriptor at which a process finds the channel to the one that started it.
  static constexpr int to_parent = 3;

  // Both ends. Throws std::system_error.
  static std::pair<Channel, Channel> open();

  explicit Channel(int socket) : socket_(socket) {}
  Channel(Channel&& other) noexcept : socket_(std::exchange(other.socket_, -1)) {}
  Channel& operator=(Channel other) noexcept {
    std::swap(socket_, other.socket_);
    return *this;
  }
  ~Channel();

  int descriptor() const { return socket_; }
  // By default there is no limit.
  void set_timeout(std::chrono::duration<double> time_limit) const;

  // All three throw ChannelLost.
  void send(const Json& fields, Bytes payload = {}, Bytes more = {}) const;
  void send_end_of(const Channel& other) const;
  Message receive() const;

 private:
  void read(std::span<std::byte> into) const;

  int socket_ = -1;
};

}  // namespace shardsim
