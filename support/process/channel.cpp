#include "support/process/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <system_error>

namespace shardsim {

double number_in(const Json& text) {
  return std::strtod(text.get_ref<const std::string&>().c_str(), nullptr);
}

std::pair<Channel, Channel> Channel::open() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "each process needs a socket (see ulimit -n)");
  }
  return {Channel(ends[0]), Channel(ends[1])};
}

Channel::~Channel() {
  if (socket_ >= 0) close(socket_);
}

void Channel::set_timeout(std::chrono::duration<double> time_limit) const {
  const timeval limit{.tv_sec = std::max<time_t>(static_cast<time_t>(time_limit.count()), 1)};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket_, SOL_SOCKET, option, &limit, sizeof limit);
  }
}

void Channel::send(const Json& fields, Bytes payload, Bytes more) const {
  const std::string text = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  const std::array<uint64_t, 2> sizes{text.size(), payload.size() + more.size()};
  std::vector<std::byte> whole;
  whole.reserve(sizeof sizes + sizes[0] + sizes[1]);
  for (const Bytes part :
       {Bytes(std::as_bytes(std::span(sizes))), std::as_bytes(std::span(text)), payload, more}) {
    whole.insert(whole.end(), part.begin(), part.end());
  }
  for (Bytes rest = whole; !rest.empty();) {
    const ssize_t sent = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) throw ChannelLost(errno == EAGAIN);
    if (sent > 0) rest = rest.subspan(sent);
  }
}

void Channel::send_end_of(const Channel& other) const {
  char carrier = 0;
  iovec data{&carrier, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  const msghdr message{.msg_iov = &data,
                       .msg_iovlen = 1,
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  auto* header = reinterpret_cast<cmsghdr*>(control.data());
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &other.socket_, sizeof(int));
  while (sendmsg(socket_, &message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) throw ChannelLost(errno == EAGAIN);
  }
}

Message Channel::receive() const {
  std::array<uint64_t, 2> sizes{};
  read(std::as_writable_bytes(std::span(sizes)));
  std::string text(sizes[0], '\0');
  read(std::as_writable_bytes(std::span(text)));
  Message message{Json::parse(text), std::vector<std::byte>(sizes[1])};
  read(message.payload);
  return message;
}

void Channel::read(std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got = recv(socket_, into.data(), into.size(), 0);
    if (got == 0 || (got < 0 && errno != EINTR)) throw ChannelLost(got < 0 && errno == EAGAIN);
    if (got > 0) into = into.subspan(got);
  }
}

}  // namespace shardsim
