#include "job/mailbox.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>

#include "support/text.h"

namespace overlap {
namespace {

constexpr std::size_t kLongestLetter = 4096;

struct Envelope {
  std::int32_t from, to, tag;
};

socklen_t address_size(int family) {
  return family == 0 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

sockaddr_in6 socket_address(const std::string& host, const std::string& port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  sockaddr_in6 address{};
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) return address;
  std::memcpy(&address, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

std::vector<std::string> host_addresses() {
  std::vector<std::string> all;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return all;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address == nullptr || (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    std::array<char, NI_MAXHOST> text{};
    const bool numeric = getnameinfo(address, address_size(address->sa_family == AF_INET ? 0 : 1),
                                     text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0;
    if (numeric && !std::string_view(text.data()).starts_with("fe80"))
      all.emplace_back(text.data());
  }
  freeifaddrs(list);
  return all;
}

}  // namespace

Mailbox::Mailbox(int rank, std::string secret, bool one_host)
    : rank_(rank), secret_(std::move(secret)) {
  if (!one_host) own_ = host_addresses();
  for (int family = 0; family < (one_host ? 1 : 2); ++family) {
    sockaddr_in6 address = socket_address(one_host      ? "127.0.0.1"
                                          : family == 0 ? "0.0.0.0"
                                                        : "::",
                                          "0");
    Descriptor socket(::socket(address.sin6_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int room = 4 << 20;  // thousands of ranks answer a roll call at once
    setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    socklen_t size = address_size(family);
    auto* plain = reinterpret_cast<sockaddr*>(&address);
    if (bind(socket.get(), plain, size) != 0 || getsockname(socket.get(), plain, &size) != 0)
      continue;
    ports_[family] = ntohs(address.sin6_port);  // IPv4 has its port in the same place
    sockets_[family] = std::move(socket);
  }
}

std::string Mailbox::address() const {
  return std::string(trim(fmt::format("{} {} {}", ports_[0], ports_[1], join(own_, " "))));
}

void Mailbox::introduce(int rank, const std::string& address) {
  const std::vector<std::string> words = split(address, ' ');
  // An address that this host has too, such as a container bridge's, would lead back here.
  std::vector<std::string> hosts;
  std::copy_if(words.begin() + 2, words.end(), std::back_inserter(hosts),
               [&](auto& host) { return std::find(own_.begin(), own_.end(), host) == own_.end(); });
  if (hosts.empty()) hosts = {"127.0.0.1"};
  for (const std::string& host : hosts) {
    const int family = host.find(':') == std::string::npos ? 0 : 1;
    routes_[rank].push_back({family, socket_address(host, words[family])});
  }
}

void Mailbox::post(int to, int tag, std::string_view text) {
  const Envelope envelope{rank_, to, tag};
  std::string bytes = secret_;
  bytes.append(reinterpret_cast<const char*>(&envelope), sizeof envelope).append(text);
  for (const Route& route : routes_[to]) {
    sendto(sockets_[route.family].get(), bytes.data(), std::min(bytes.size(), kLongestLetter), 0,
           reinterpret_cast<const sockaddr*>(&route.address), address_size(route.family));
  }
}

std::optional<Mailbox::Letter> Mailbox::take() {
  const std::size_t head = secret_.size() + sizeof(Envelope);
  std::array<char, kLongestLetter> bytes;
  for (Route route; route.family < 2;) {
    socklen_t size = sizeof route.address;
    const ssize_t got = recvfrom(sockets_[route.family].get(), bytes.data(), bytes.size(), 0,
                                 reinterpret_cast<sockaddr*>(&route.address), &size);
    if (got < 0) {
      ++route.family;
      continue;
    }
    const std::string_view all(bytes.data(), got);
    if (all.size() < head || !all.starts_with(secret_)) continue;
    Envelope envelope{};
    std::memcpy(&envelope, bytes.data() + secret_.size(), sizeof envelope);
    if (envelope.to != rank_) continue;
    routes_[envelope.from] = {route};
    return Letter{envelope.from, envelope.tag, std::string(all.substr(head))};
  }
  return std::nullopt;
}

}  // namespace overlap
