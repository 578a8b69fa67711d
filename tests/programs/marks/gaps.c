/*
 * Spans around a gap in the hits. The first ends in the gap, and the second begins there.
 *
 *	gaps switch	the gap is between t:stop and t:start
 *	gaps flood	after a byte of input it fills the buffer, and after another it goes on
 */
#include <string.h>
#include <tr/mark.h>
#include <unistd.h>

static void wait_for_cue(void)
{
	char byte;

	if (write(1, "ready\n", 6) < 0 || read(0, &byte, 1) < 0)
		_exit(1);
}

int main(int argc, char **argv)
{
	int floods = !strcmp(argv[argc - 1], "flood");

	tr_span_begin(t, whole);
	tr_span_begin(t, step, "%d", 1);
	if (floods)
		wait_for_cue();
	tr_mark(t, stop);
	for (int i = 0; floods && i < 100000; i++)
		tr_mark(t, filler);
	tr_span_end(t, step);
	tr_span_begin(t, step, "%d", 2);
	if (floods)
		wait_for_cue();
	tr_mark(t, start);
	tr_span_begin(t, step, "%d", 3);
	tr_span_end(t, step);
	tr_span_end(t, step);
	tr_span_end(t, whole);
	return 0;
}
