/* For the probe cache. -DPROVIDER=... and -DFIRST=... name its markers. */
#include <sys/sdt.h>

__attribute__((noinline)) long pay(long sum)
{
	STAP_PROBE1(PROVIDER, pay, sum);
	return sum + 123456;
}

int main(int argc, char **argv)
{
	STAP_PROBE(PROVIDER, FIRST);
	STAP_PROBE2(PROVIDER, pay, argc, argv);
	return pay(argc) == 0;
}
