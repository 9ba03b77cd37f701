// fmt's compiled part, which Debian has only as a shared library. With -fkeep-inline-functions, its
// header-only form defines the same symbols.

#define FMT_HEADER_ONLY
#include <fmt/format.h>
