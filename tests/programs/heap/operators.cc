// Each form of new leaks 1,024 bytes, and frees as many. One throws through the agent.
#include <cstdint>
#include <new>

#include "spin.h"

struct plain {
	char bytes[1024];
};

struct alignas(256) aligned {
	char bytes[1024];
};

static void *volatile seen;

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the leaks are meant
#define FORM(name, deleter, ...)                                                                   \
	extern "C" KEEP void name()                                                                \
	{                                                                                          \
		auto *freed = __VA_ARGS__;                                                         \
		seen = freed;                                                                      \
		deleter freed;                                                                     \
		seen = __VA_ARGS__;                                                                \
	}

FORM(by_new, delete, new plain)
FORM(by_array, delete[], new char[1024])
FORM(by_nothrow, delete, new (std::nothrow) plain)
FORM(by_aligned, delete, new aligned)
FORM(by_aligned_array, delete[], new aligned[1])

int main()
{
	volatile std::size_t too_much = SIZE_MAX / 4;

	try {
		seen = operator new(too_much);
	} catch (const std::bad_alloc &) {
		by_new(), by_array(), by_nothrow(), by_aligned(), by_aligned_array();
		return 0;
	}
	return 1;
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
