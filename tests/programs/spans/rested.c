/* Sleeps between its spans, and never in one. */
#include <time.h>
#include <tr/mark.h>
#include <unistd.h>

int main(void)
{
	for (int i = 0; i < 20; i++) {
		clock_t end = clock() + CLOCKS_PER_SEC / 20;

		usleep(60000);
		tr_span_begin(web, get);
		while (clock() < end)
			for (volatile int turn = 0; turn < 100000; turn++)
				continue;
		tr_span_end(web, get);
	}
	return 0;
}
