/* Looks like the Python of VERSION, and has none of its insides. */
#include <time.h>

#ifndef VERSION
#define VERSION 0x031000f0
#endif

const unsigned long Py_Version = VERSION;
/* NOLINTBEGIN(bugprone-reserved-identifier) */
char _PyRuntime[1 << 20] = "xdebugpy";

__attribute__((noinline)) void PyEval_EvalFrameEx(void)
{
	while (clock() < CLOCKS_PER_SEC / 10)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

__attribute__((noinline)) void _PyEval_EvalFrameDefault(void)
{
	PyEval_EvalFrameEx();
	_PyRuntime[0] = 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

int main(void)
{
	_PyEval_EvalFrameDefault();
	return 0;
}
