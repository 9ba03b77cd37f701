#pragma once

// The encodings of a LUT matmul's 4-bit table index. An index covers kColumns columns,
// weight(index, column) decodes one, and kMaxAbs is the greatest magnitude that the tables must
// cover.

namespace onebit::cpu {

struct SignIndex {
  static constexpr int kColumns = 4, kMaxAbs = 1;
  static constexpr int weight(int index, int column) { return (index >> column & 1) * 2 - 1; }
};
template <int kGreatestWeight>
struct TwoBitIndex {
  static constexpr int kColumns = 2, kMaxAbs = kGreatestWeight;
  static constexpr int weight(int index, int column) { return (index >> 2 * column & 3) - 1; }
};
struct BaseNineIndex {
  static constexpr int kColumns = 2, kMaxAbs = 1;
  static constexpr int weight(int index, int column) {
    return (column == 0 ? index / 3 : index % 3) - 1;
  }
};

}  // namespace onebit::cpu
