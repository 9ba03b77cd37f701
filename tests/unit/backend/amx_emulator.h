#pragma once

// Emulates AMX instructions in a SIGILL handler, so that tests run the shipped code on a processor
// without AMX. It follows Intel's manual, and aborts where the processor would fault. It is not
// thread-safe.

#include <ucontext.h>

#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace onebit {

class AmxEmulator {
 public:
  AmxEmulator() {
    struct sigaction action = {};
    action.sa_sigaction = [](int, siginfo_t*, void* context) {
      execute(static_cast<ucontext_t*>(context)->uc_mcontext.gregs);
    };
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGILL, &action, &before_);
  }
  ~AmxEmulator() { sigaction(SIGILL, &before_, nullptr); }
  AmxEmulator(const AmxEmulator&) = delete;
  AmxEmulator& operator=(const AmxEmulator&) = delete;

  static inline volatile long multiplications = 0;

 private:
  struct Tile {
    int rows;
    int row_bytes;
    uint8_t bytes[16][64];
  };
  static inline Tile tiles[8];

  struct Operand {
    uint8_t* base;
    int64_t stride;  // the scaled index
  };

  static void require(bool condition) {
    if (!condition) std::abort();
  }

  static Tile& tile(int number) {
    require(number < 8 && tiles[number].rows > 0);
    return tiles[number];
  }

  // Decodes a memory operand from the ModRM byte on, and advances `code`. `extensions` is the VEX
  // byte with the registers' inverted high bits.
  static Operand memory_operand(const uint8_t*& code, int extensions, const greg_t* registers) {
    constexpr int kPlaces[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
    const int mode = *code >> 6;
    int base = *code++ & 7;
    int64_t stride = 0;
    if (base == 4) {
      const int index = (*code >> 3 & 7) | (~extensions >> 3 & 8);
      if (index != 4) stride = registers[kPlaces[index]] << (*code >> 6);
      base = *code++ & 7;
    }
    require(mode != 3 && (mode != 0 || base != 5));
    int32_t displacement = 0;
    if (mode == 1) displacement = *code++ * 0x1000000U, displacement >>= 24;
    if (mode == 2) std::memcpy(&displacement, code, 4), code += 4;
    return {
        std::bit_cast<uint8_t*>(registers[kPlaces[base | (~extensions >> 2 & 8)]] + displacement),
        stride};
  }

  static void configure(const uint8_t* shapes) {
    require(shapes[0] == 1);
    for (int i = 0; i < 8; ++i) {
      tiles[i] = {shapes[48 + i], shapes[16 + 2 * i], {}};
      require(tiles[i].rows <= 16 && tiles[i].row_bytes <= 64);
    }
  }

  static void multiply(Tile& sums, const Tile& a, const Tile& b, bool a_signed, bool b_signed) {
    require(sums.rows == a.rows && sums.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows);
    const int a_flip = a_signed ? 128 : 0;
    const int b_flip = b_signed ? 128 : 0;
    for (int row = 0; row < sums.rows; ++row) {
      for (int column = 0; column < sums.row_bytes; column += 4) {
        int32_t sum = 0;
        std::memcpy(&sum, &sums.bytes[row][column], 4);
        for (int k = 0; k < a.row_bytes; ++k) {
          sum += ((a.bytes[row][k] ^ a_flip) - a_flip) *
                 ((b.bytes[k / 4][column + k % 4] ^ b_flip) - b_flip);
        }
        std::memcpy(&sums.bytes[row][column], &sum, 4);
      }
    }
    multiplications = multiplications + 1;
  }

  static void execute(greg_t* registers) {
    const auto* start = std::bit_cast<const uint8_t*>(registers[REG_RIP]);
    require(start[0] == 0xC4 && (start[1] & 31) == 2);
    const int prefix = start[2] & 3;  // none, 66, F3, F2
    const int opcode = start[3];
    const uint8_t* code = start + 4;
    const int first = *code >> 3 & 7;
    if (opcode == 0x5E) {
      multiply(tile(first), tile(*code++ & 7), tile(~start[2] >> 3 & 15), prefix >= 2,
               prefix % 2 == 1);
    } else if (opcode == 0x4B) {
      const Operand at = memory_operand(code, start[1], registers);
      Tile& moved = tile(first);
      for (int row = 0; row < moved.rows; ++row) {
        uint8_t* memory = at.base + row * at.stride;
        prefix == 2 ? std::memcpy(memory, moved.bytes[row], moved.row_bytes)
                    : std::memcpy(moved.bytes[row], memory, moved.row_bytes);
      }
    } else if (opcode == 0x49 && *code < 0xC0) {
      const Operand at = memory_operand(code, start[1], registers);
      configure(at.base + at.stride);
    } else {
      require(opcode == 0x49);
      ++code;
      prefix == 3 ? std::memset(tile(first).bytes, 0, sizeof(Tile::bytes))
                  : std::memset(tiles, 0, sizeof tiles);
    }
    registers[REG_RIP] += code - start;
  }

  struct sigaction before_ = {};
};

}  // namespace onebit
