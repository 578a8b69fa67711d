/* Markers whose operands are written out, so that they do not depend on the compiler. */
#include <pthread.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#define HITS 2000
/* The row is in rax and the index in rdx. */
#define PROBE(name, operands, row, index)                                                          \
	__asm__ volatile(STAP_PROBE_ASM(odd, name, operands) : : "a"(row), "d"(index) : "memory")

/* The string's page is not yet mapped when the marker is hit. */
char cold[1 << 19] = { [1 << 18] = 'h', 'i' };

/* clang-format off */
static void *work(void *first)
{
	long row[HITS];

	for (long i = 0; i < HITS; i++) {
		row[i] = *(long *)first + i;
		PROBE(row, -8@(%%rax,%%rdx,8) -8@%%rdx, row, i);
	}
	return NULL;
}

static void once(void)
{
	const char *texts[] = { "", cold + (1 << 18) };

	PROBE(unreadable, 8f@%%xmm0 -4@%%edx -4@%%fs:16 -4@nowhere(%%rip) 1@%%dh, 0L, 0x1234L);
	PROBE(text, 8@(%%rax,%%rdx,8), texts, 1L);
	PROBE(wild, 8@(%%rax,%%rdx,8), 0L, 1L);
	PROBE(twice, -4@%%edx, 0L, -1L);
	PROBE(twice, 8@%%rdx 2@$9, 0L, 2L);
	PROBE(bits, 8@%%rdx, 0L, 0x3ff8000000000000L);
}
/* clang-format on */

int main(void)
{
	long firsts[] = { 1000000, 2000000, 3000000 };
	pthread_t thread;
	int status;
	pid_t child = fork();

	if (!child)
		return work(&firsts[0]) != NULL;
	if (child < 0 || pthread_create(&thread, NULL, work, &firsts[1]) != 0)
		return 1;
	work(&firsts[2]);
	once();
	return pthread_join(thread, NULL) != 0 || wait(&status) != child || status;
}
