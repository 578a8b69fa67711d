/*
 * main, outer, inner, leaf. The unwind information says that nothing called outer, which cannot be
 * told from the code. So a stack starts there only if that information was found.
 */
#if defined(NO_ROOT)
#define ROOT ""
#elif defined(__aarch64__)
#define ROOT ".cfi_undefined x30"
#else
#define ROOT ".cfi_undefined rip"
#endif

#define STEP(name, size, work)                                                                     \
	__attribute__((noinline)) void name(void)                                                  \
	{                                                                                          \
		volatile char room[size];                                                          \
                                                                                                   \
		room[0] = 1;                                                                       \
		work;                                                                              \
		room[1] = room[0];                                                                 \
	}

STEP(leaf, 200, for (volatile long i = 0; i < 30000000; i++) continue)
STEP(inner, 400, leaf())
STEP(outer, 600, __asm__ volatile(ROOT ::: "memory"); inner())

#ifdef PADDING
/* Room for BOLT to write new code into, whose FDEs would make a root of `bare`, which has none. */
__asm__(".text\n.rept 2000\n.cfi_startproc\n" ROOT "\n.fill 7, 1, 0x90\nret\n.cfi_endproc\n.endr\n"
	".globl bare\n.type bare, @function\nbare: mov $5000000, %eax\n"
	"1: .rept 16\ninc %ecx\n.endr\ndec %eax\njnz 1b\nret\n.size bare, . - bare");
void bare(void);
#else
#define bare()
#endif

int main(void)
{
	outer();
	bare();
	return 0;
}
