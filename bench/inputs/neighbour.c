/* A noisy neighbour: in random turns it streams through memory, thrashes the caches, or rests. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE ((size_t)256 << 20)
#define LONGEST_TURN 20

static uint64_t next(uint64_t *state)
{
	*state = *state * 6364136223846793005 + 1;
	return *state >> 24;
}

static char memory[SIZE];

int main(void)
{
	for (uint64_t state = 1;;) {
		uint64_t kind = next(&state) % 3;

		for (uint64_t left = 1 + next(&state) % LONGEST_TURN; left; left--) {
			if (kind == 0)
				memset(memory, (int)left, SIZE);
			for (int i = 0; kind == 1 && i < 3000000; i++)
				memory[next(&state) % SIZE]++;
			if (kind == 2)
				usleep(30000);
			__asm__ volatile("" : : "r"(memory) : "memory");
		}
	}
}
