#include "job/deputy/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace overlap::deputy {

void Channel::send(const Parts& parts) {
  std::string bytes;
  const auto add_size = [&](std::size_t size) {
    bytes.append(reinterpret_cast<const char*>(&size), sizeof(size));
  };
  add_size(parts.size());
  for (const std::string& part : parts) {
    add_size(part.size());
    bytes += part;
  }
  for (std::string_view left = bytes; !left.empty();) {
    const ssize_t sent = ::send(socket_.get(), left.data(), left.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) left.remove_prefix(sent);
  }
}

bool Channel::read(void* to, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = ::read(socket_.get(), static_cast<char*>(to) + done, bytes - done);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) done += got;
  }
  return true;
}

std::optional<Parts> Channel::receive() {
  std::size_t size = 0;
  if (!read(&size, sizeof(size))) return {};
  Parts parts(size);
  for (std::string& part : parts) {
    if (!read(&size, sizeof(size))) return {};
    part.resize(size);
    if (!read(part.data(), size)) return {};
  }
  return parts;
}

bool Channel::ready(int milliseconds) {
  pollfd input{socket_.get(), POLLIN};
  return poll(&input, 1, milliseconds) > 0;
}

std::string bytes_of(std::span<const double> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::vector<double> values_in(const std::string& bytes) {
  std::vector<double> values(bytes.size() / sizeof(double));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace overlap::deputy
