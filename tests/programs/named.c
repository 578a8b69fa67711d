/* Works briefly in a function that -DNAME=... names. */
#include "spin.h"

KEEP void NAME(void)
{
	SPIN(15);
}

int main(void)
{
	NAME();
	return 0;
}
