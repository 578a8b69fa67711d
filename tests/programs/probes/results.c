/* Functions whose results fill only a part of the register, or none of it. */
#include <stdbool.h>

#include "../spin.h"

typedef int status;
enum sign {
	BELOW = -2,
	ABOVE
};

KEEP status gives_int(long x)
{
	return (int)x;
}
KEEP unsigned gives_unsigned(long x)
{
	return (unsigned)x;
}
KEEP signed char gives_char(long x)
{
	return (signed char)x;
}
KEEP enum sign gives_enum(long x)
{
	return (enum sign)(x - 1);
}
KEEP unsigned long gives_size(long x)
{
	return x;
}
KEEP double gives_double(long x)
{
	return (double)x;
}

int main(void)
{
	gives_int(-1);
	gives_unsigned(-1);
	gives_char(0x12fd);
	gives_enum(-1);
	gives_size(-1);
	gives_double(1);
	return 0;
}
