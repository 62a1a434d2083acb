#include <bit>

#include "hangs/dumps/values.h"
#include "support/error.h"

namespace overlap::hangs {

/// Knows the opcodes of protocols 2 to 5 that make plain data. It has no way to run or import
/// anything.
class PickleParser {
 public:
  explicit PickleParser(std::string_view bytes) : bytes_(bytes), values_(bytes.size()) {}

  Values parse() {
    try {
      while (step()) continue;
      values_.root_ = top();
    } catch (const EndsEarly&) {
      values_.cut_ = true;
      while (!marks_.empty()) {
        const std::size_t mark = pop_mark();
        if (mark > 0 && values_.holds_items(stack_[mark - 1])) append_from(mark);
        stack_.resize(std::min(mark, stack_.size()));
      }
      if (!stack_.empty()) values_.root_ = stack_[0];
    }
    return std::move(values_);
  }

 private:
  using Kind = Values::Kind;
  struct EndsEarly {};
  static constexpr std::size_t kMostMemos = 1 << 24;

  /// False at the end. The names are those of Python's pickletools.
  bool step() {
    // clang-format off
    switch (const auto opcode = static_cast<std::uint8_t>(unsigned_of<1>())) {
      case 'h': recall(unsigned_of<1>()); break;                        // BINGET
      case 'j': recall(unsigned_of<4>()); break;                        // LONG_BINGET
      case 'q': remember(unsigned_of<1>()); break;                      // BINPUT
      case 'r': remember(unsigned_of<4>()); break;                      // LONG_BINPUT
      case 0x94: remember(memo_.size()); break;                         // MEMOIZE
      case 'K': push_number(unsigned_of<1>()); break;                   // BININT1
      case 'M': push_number(unsigned_of<2>()); break;                   // BININT2
      case 'J': push_long(4); break;                                    // BININT
      case 0x8a: push_long(unsigned_of<1>()); break;                    // LONG1
      case 0x8b: push_long(unsigned_of<4>()); break;                    // LONG4
      case 'G': push_real(); break;                                     // BINFLOAT
      case 0x88: push_number(1); break;                                 // NEWTRUE
      case 0x89: push_number(0); break;                                 // NEWFALSE
      case 'N': push(Values::kNone); break;                             // NONE
      case 0x8c: case 'U': case 'C': push_text(unsigned_of<1>()); break;   // SHORT_BINUNICODE, ...
      case 'X': case 'T': case 'B': push_text(unsigned_of<4>()); break;    // BINUNICODE, ...
      case 0x8d: case 0x8e: case 0x96: push_text(unsigned_of<8>()); break; // BINUNICODE8, ...
      case '}': push(values_.add(Kind::dictionary)); break;             // EMPTY_DICT
      case ']': case ')': case 0x8f: push(values_.add(Kind::list)); break; // EMPTY_LIST, ...
      case '(': push_mark(); break;                                     // MARK
      case 'e': case 'u': case 0x90: append_from(pop_mark()); break;    // APPENDS, SETITEMS, ...
      case 'a': append_from(last(1)); break;                            // APPEND
      case 's': append_from(last(2)); break;                            // SETITEM
      case 't': case 'l': case 0x91: gather(Kind::list, pop_mark()); break; // TUPLE, LIST, ...
      case 'd': gather(Kind::dictionary, pop_mark()); break;            // DICT
      case 0x85: case 0x86: case 0x87: gather(Kind::list, last(opcode - 0x84)); break; // TUPLE1, ...
      case 0x80: take(1); break;                                        // PROTO
      case 0x95: take(8); break;                                        // FRAME
      case '.': return false;                                           // STOP
      // GLOBAL, STACK_GLOBAL, REDUCE, BUILD, INST, OBJ, NEWOBJ, NEWOBJ_EX, EXT1 to 4, and PERSID
      case 'c': case 0x93: case 'R': case 'b': case 'i': case 'o': case 0x81: case 0x92:
      case 0x82: case 0x83: case 0x84: case 'P': case 'Q':
        throw bad_input("it is a pickle that refers to Python code, at byte {}. A Flight Recorder "
                        "dump holds only data. Nothing in it was run", place_ - 1);
      default: throw corrupt("an unknown opcode");
    }
    // clang-format on
    return true;
  }

  Error corrupt(std::string_view what) const {
    return bad_input("corrupt pickle: {} near byte {}", what, place_ - 1);
  }

  std::string_view take(std::uint64_t size) {
    if (size > bytes_.size() - place_) throw EndsEarly();
    place_ += size;
    return {bytes_.data() + place_ - size, size};
  }

  template <int size>
  std::uint64_t unsigned_of() {
    const std::string_view bytes = take(size);
    std::uint64_t number = 0;
    for (int i = size; i-- > 0;) number = number << 8 | static_cast<std::uint8_t>(bytes[i]);
    return number;
  }

  void push(Values::Id id) {
    if (stack_.size() >= kMostValues) Values::refuse("it holds more than 2^25 values");
    stack_.push_back(id);
  }
  void push_number(std::uint64_t bits) {
    push(values_.add(Kind::number, static_cast<std::int64_t>(bits)));
  }
  void push_text(std::uint64_t size) { push(values_.add_text(take(size))); }
  void push_real() {
    push(values_.add_real(std::bit_cast<double>(__builtin_bswap64(unsigned_of<8>()))));
  }

  void push_long(std::uint64_t size) {
    const std::string_view bytes = take(size);
    if (size > 8) return push(Values::kNone);
    std::uint64_t bits = size > 0 && (bytes.back() & 0x80) != 0 ? UINT64_MAX : 0;
    for (auto i = size; i-- > 0;) bits = bits << 8 | static_cast<std::uint8_t>(bytes[i]);
    push_number(bits);
  }

  /// Where the top `count` values start.
  std::size_t last(std::size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back()))
      throw corrupt("too few values");
    return stack_.size() - count;
  }
  Values::Id top() const { return stack_[last(1)]; }

  void push_mark() {
    if (marks_.size() >= kDeepestNesting)
      throw bad_input("it nests deeper than {} levels", kDeepestNesting);
    marks_.push_back(stack_.size());
  }

  std::size_t pop_mark() {
    if (marks_.empty()) throw corrupt("no mark");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void move_into(Values::Id list, std::size_t from) {
    for (std::size_t i = from; i < stack_.size(); ++i) values_.append(list, stack_[i]);
    stack_.resize(from);
  }

  void append_from(std::size_t from) {
    if (from == 0 || !values_.holds_items(stack_[from - 1])) throw corrupt("items without a list");
    move_into(stack_[from - 1], from);
  }

  void gather(Kind kind, std::size_t from) {
    const Values::Id list = values_.add(kind);
    move_into(list, from);
    push(list);
  }

  void remember(std::uint64_t index) {
    if (index >= std::min(kMostMemos, bytes_.size() + 256))
      throw bad_input("too large: its memo has an entry number {}", index);
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = top();
  }

  void recall(std::uint64_t index) {
    if (index >= memo_.size()) throw corrupt("a reference to nothing");
    push(memo_[index]);
  }

  std::string_view bytes_;
  std::size_t place_ = 0;
  Values values_;
  std::vector<Values::Id> stack_, memo_;
  std::vector<std::size_t> marks_;
};

Values Values::of_pickle(std::string_view bytes) { return PickleParser(bytes).parse(); }

}  // namespace overlap::hangs
