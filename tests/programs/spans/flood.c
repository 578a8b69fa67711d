/* Numbered pairs of markers, far more than fit while the recorder, its parent, is stopped. */
#include <signal.h>
#include <stdlib.h>
#include <tr/mark.h>
#include <unistd.h>

#define ROUNDS 6
/* So that an end is most often the first hit not to fit. One is also the first to fit again. */
#define PADDING "................................................................................"

int main(int argc, char **argv)
{
	long pairs = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	int number = 0;

	for (int round = 0; round < ROUNDS; round++) {
		kill(getppid(), SIGSTOP);
		for (long i = 0; i < pairs; i++) {
			tr_mark(db, query_done, "%d %s", number++, PADDING);
			tr_mark(db, query_start, "%d", number);
		}
		kill(getppid(), SIGCONT);
		usleep(100000);
	}
	return 0;
}
