#include "common.h"

static __attribute__((noinline)) int twin(int n)
{
	return shared(n) ^ shared(sink);
}

int second(int n)
{
	return twin(n) + twin(sink);
}
