/* Works below pages of its stack that it never touches. */
#include "spin.h"

KEEP void inside(const char *array)
{
	SPIN(600);
	__asm__ volatile("" : : "r"(array));
}

KEEP void outside(void)
{
	char array[40000];

	array[0] = 0;
	inside(array);
}

int main(void)
{
	outside();
	return 0;
}
