#include "job/torchrun/store.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstring>

#include "support/environment.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::torchrun {
namespace {

enum Query : std::uint8_t { kValidate = 0, kSet = 1, kGet = 3, kAdd = 4, kWait = 6 };
constexpr std::uint32_t kStoreMagic = 0x3C85F7CE;

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_length(const std::string& text) {
  return bytes_of(std::uint64_t{text.size()}) + text;
}

}  // namespace

Store::Store(const std::string& scope)
    : place_(printable(variable("MASTER_ADDR") + ":" + variable("MASTER_PORT"))),
      prefix_(fmt::format("/overlap/{}/{}/{}/", variable("TORCHELASTIC_RUN_ID"),
                          variable("TORCHELASTIC_RESTART_COUNT"), scope)) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int status =
      getaddrinfo(variable("MASTER_ADDR").c_str(), variable("MASTER_PORT").c_str(), &hints, &list);
  std::string cause = gai_strerror(status);
  for (const addrinfo* entry = list; entry != nullptr && !socket_; entry = entry->ai_next) {
    Descriptor socket(::socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (connect(socket.get(), entry->ai_addr, entry->ai_addrlen) == 0) socket_ = std::move(socket);
    cause = std::strerror(errno);
  }
  if (list != nullptr) freeaddrinfo(list);
  if (!socket_)
    throw run_failure("cannot reach torchrun's store at {}: {}. Check --master-addr.", place_,
                      cause);
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  send(bytes_of(kValidate) + bytes_of(kStoreMagic));
}

void Store::set(const std::string& key, const std::string& value) {
  send(bytes_of(kSet) + with_length(prefix_ + key) + with_length(value));
}

std::string Store::get(const std::string& key) {
  send(bytes_of(kWait) + bytes_of(std::uint64_t{1}) + with_length(prefix_ + key));
  if (receive(1)[0] != 0) unexpected();
  send(bytes_of(kGet) + with_length(prefix_ + key));
  return receive(receive_number(0, 64 * kMiB));
}

std::int64_t Store::count(const std::string& key) {
  send(bytes_of(kAdd) + with_length(prefix_ + key) + bytes_of(std::int64_t{1}));
  return receive_number(1, 1 << 30);
}

void Store::send(const std::string& bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t sent =
        ::send(socket_.get(), bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) unexpected();
    if (sent > 0) done += sent;
  }
}

std::string Store::receive(std::size_t bytes) {
  std::string reply(bytes, '\0');
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = recv(socket_.get(), reply.data() + done, bytes - done, 0);
    if (got == 0 || (got < 0 && errno != EINTR)) unexpected();
    if (got > 0) done += got;
  }
  return reply;
}

std::int64_t Store::receive_number(std::int64_t least, std::int64_t most) {
  std::int64_t number = 0;
  std::memcpy(&number, receive(sizeof number).data(), sizeof number);
  if (number < least || number > most) unexpected();
  return number;
}

void Store::unexpected() const {
  throw run_failure(
      "torchrun's store at {} closed, or did not answer as PyTorch's does from 2.2 on. If torchrun "
      "is still running, use mpirun, srun or --ranks.",
      place_);
}

}  // namespace overlap::torchrun
