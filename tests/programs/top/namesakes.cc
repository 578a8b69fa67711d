/* Built twice into one program, so that its static functions have namesakes. */
#ifndef PART
#define PART 1
#endif

#define NOINLINE __attribute__((noipa))

static volatile int sink;

static NOINLINE void helper()
{
	sink += PART;
}

#if PART == 1
NOINLINE void scale(int by)
{
	sink *= by;
}

NOINLINE void scale(double by)
{
	sink *= by;
}

static inline __attribute__((always_inline)) void mix(int with)
{
	sink ^= with;
}

static inline __attribute__((always_inline)) void mix(long with)
{
	sink |= with;
}

/* This one is only ever inlined, and so has no symbol that gives its parameters. */
static inline __attribute__((always_inline)) void mix(short with)
{
	sink &= with; /* mix short */
}

void (*volatile mix_int)(int) = mix;
void (*volatile mix_long)(long) = mix;
void other();

int main(int count, char **)
{
	helper();
	scale(count);
	scale(0.5);
	mix(short(count));
	other();
}
#else
void other()
{
	helper();
	sink++;
}
#endif
