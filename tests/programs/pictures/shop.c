/* shop COUNT: so many spans, each with a plain hit in it. */
#include <stdlib.h>
#include <tr/mark.h>

int main(int argc, char **argv)
{
	long hits = argc > 1 ? strtol(argv[1], NULL, 10) : 0;

	for (long i = 0; i < hits; i++) {
		tr_span(shop, item);
		tr_mark(shop, order, "number %ld", i);
	}
	return 0;
}
