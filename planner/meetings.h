#pragma once

#include <map>
#include <memory>
#include <span>

#include "program/program.h"

namespace overlap::planner {

/// An op of one of several Programs.
struct Place {
  std::size_t part = 0;
  int op = 0;
  auto operator<=>(const Place&) const = default;
};

/// The job's ranks between which a sendrecv moves data. Empty for a collective, and where they are
/// not known.
std::vector<int> ends_of(const Program& program, const op::Communicate& call);

/// Which calls of some ranks' Programs are one call: a group's nth collective on each of its ranks,
/// and the nth send from one rank to another with the nth receive there.
class Meetings {
 public:
  explicit Meetings(std::span<const Program> ranks);

  /// The calls that must start together with this one. Empty where there is no other.
  std::span<const Place> of(Place place) const;

 private:
  void join(Place one, Place other);

  std::map<Place, std::shared_ptr<std::vector<Place>>> members_;
};

}  // namespace overlap::planner
