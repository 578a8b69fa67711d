/* Built twice, with -DNAME=alpha and -DNAME=omega, to give two libraries of the same layout. */
#include "../spin.h"

#ifndef NAME
#define NAME alpha
#endif

KEEP void NAME(double ms)
{
	SPIN(ms);
}
