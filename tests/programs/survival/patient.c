/*
 * Says its pid, and then obeys letters until its input ends, answering each with "done".
 *
 *	w	works for a while, and hits a marker
 *	b	is busy until there is more input
 *	f	hits a marker often, with numbers that do not compress
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <tr/mark.h>
#include <unistd.h>

#include "../spin.h"

KEEP void work(void)
{
	SPIN(25);
	tr_mark(patient, worked);
}

KEEP static void be_busy(void)
{
	while (!poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, 0)) {
		SPIN(1);
		tr_mark(patient, busy);
	}
}

int main(void)
{
	dprintf(STDOUT_FILENO, "%d\n", getpid());
	for (char letter; read(STDIN_FILENO, &letter, 1) == 1; dprintf(STDOUT_FILENO, "done\n")) {
		if (letter == 'w')
			work();
		if (letter == 'b')
			be_busy();
		for (int i = 0; letter == 'f' && i < 50000; i++)
			tr_mark(patient, flood, "%ld", random());
	}
	return 0;
}
