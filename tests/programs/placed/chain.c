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
/* Room for BOLT to write new code into, with an FDE every few bytes. */
__asm__(".text\n.rept 2000\n.cfi_startproc\n.cfi_def_cfa_offset 4000\n"
	"nop;nop;nop;nop;nop;nop;nop;ret\n.cfi_endproc\n.endr");
#endif

int main(void)
{
	outer();
	return 0;
}
