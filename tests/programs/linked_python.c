/* Functions in the order that a linker gives a program and then a static libpython. */

#define EXPORTED(name)                                                                             \
	void name(void);                                                                           \
	void name(void)                                                                            \
	{                                                                                          \
	}
#define PRIVATE(name)                                                                              \
	__attribute__((used)) static void name(void)                                               \
	{                                                                                          \
	}

PRIVATE(tick)

int main(void)
{
	return 0;
}

PRIVATE(draw)

EXPORTED(PyRun_SimpleString)
PRIVATE(run_mod)
EXPORTED(_PyEval_EvalFrame)
PRIVATE(cfunction_call)
EXPORTED(PyInit_posix)
PRIVATE(long_new)
EXPORTED(PyLong_FromLong)
