// Pairs of functions with the same code, for a linker to fold, and functions with several symbols.
#define KEEP __attribute__((noinline))
#define WORK(n)                                                                                    \
	for (int i = 0; i < 100; i++)                                                              \
	sink += i * (n)

volatile int sink;

static inline void idle_inlined()
{
	WORK(3);
}

static inline void used_inlined()
{
	WORK(3);
}

extern "C" KEEP void idle()
{
	idle_inlined();
}

extern "C" KEEP void used()
{
	used_inlined();
}

KEEP static void idle_private()
{
	WORK(5);
}

KEEP static void used_private()
{
	WORK(5);
}

template <typename T> KEEP static void sum()
{
	WORK(7);
}

struct Made {
	Made();
};

KEEP Made::Made()
{
	WORK(9);
}

extern "C" KEEP void take()
{
	WORK(11);
}

extern "C" void __libc_take() __attribute__((alias("take")));

int main(int argc, char **)
{
	Made made;

	if (argc > 5) {
		idle();
		idle_private();
		sum<char>();
	}
	used();
	used_private();
	sum<long>();
	take();
}
