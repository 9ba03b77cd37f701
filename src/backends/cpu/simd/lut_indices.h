#pragma once

// What a table's 4-bit index means: it covers kColumns columns, with weights of at most kReach.

namespace onebit::cpu {

struct SignIndex {
  static constexpr int kColumns = 4, kReach = 1;
  static constexpr int weight(int index, int column) { return (index >> column & 1) * 2 - 1; }
};
template <int kGreatestWeight>
struct TwoBitIndex {
  static constexpr int kColumns = 2, kReach = kGreatestWeight;
  static constexpr int weight(int index, int column) { return (index >> 2 * column & 3) - 1; }
};
struct BaseNineIndex {
  static constexpr int kColumns = 2, kReach = 1;
  static constexpr int weight(int index, int column) {
    return (column == 0 ? index / 3 : index % 3) - 1;
  }
};

}  // namespace onebit::cpu
