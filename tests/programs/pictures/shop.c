/* Two threads, with phases that are spans, a counter, and as many plain hits as the argument. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <tr/mark.h>

#include "spin.h"

static KEEP void parse(void)
{
	SPIN(60);
}

static KEEP void render(void)
{
	SPIN(90);
}

static KEEP void *compress(void *unused)
{
	prctl(PR_SET_NAME, "packer");
	SPIN(50);
	return unused;
}

int main(int argc, char **argv)
{
	long hits = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	pthread_t packer;

	pthread_create(&packer, NULL, compress, NULL);
	tr_counter(shop, stock, 7);
	tr_span_begin(shop, phase, "%s", "reading </script>");
	parse();
	tr_span_end(shop, phase);
	tr_counter(shop, stock, 4200);
	tr_span_begin(shop, phase, "%s", "drawing");
	render();
	tr_span_end(shop, phase);
	for (long i = 0; i < hits; i++) {
		tr_span(shop, item);
		tr_mark(shop, order, "number %ld", i);
	}
	return pthread_join(packer, NULL);
}
