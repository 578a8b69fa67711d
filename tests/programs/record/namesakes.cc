// Overloads, a template, an inlined function, and a static that twin.c has too.
#include "../spin.h"

extern "C" void other_file(void);

namespace shop
{
KEEP void price(int ms)
{
	SPIN(ms);
}

KEEP void price(double ms)
{
	SPIN(ms);
}

template <typename A, typename B> struct till {
	KEEP static void ring()
	{
		SPIN(40);
	}
};
} // namespace shop

static inline __attribute__((always_inline)) void folded_in()
{
	SPIN(40); // the hot line
}

KEEP static void host()
{
	folded_in();
}

extern "C" {
KEEP static void twin(void)
{
	SPIN(90);
}
}

int main()
{
	shop::price(30);
	shop::price(90.0);
	shop::till<int, char>::ring();
	host();
	twin();
	other_file();
}
