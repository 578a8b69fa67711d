/* Three quarters of its time are in heavy(), through a function that is inlined. */
#include "spin.h"

static inline __attribute__((always_inline)) void folded_in(void)
{
	SPIN(150);
}

KEEP void heavy(void)
{
	folded_in();
}

KEEP void light(void)
{
	SPIN(50);
}

KEEP int main(void)
{
	heavy();
	light();
	return 0;
}
