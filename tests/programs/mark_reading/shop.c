/* shop ORDERS MS [FIFO]: works for MS before, in and after each order, and then waits at FIFO. */
#include <fcntl.h>
#include <stdlib.h>
#include <tr/mark.h>

#include "../spin.h"

static KEEP void prepare(double ms)
{
	SPIN(ms);
}

static KEEP void serve(int id, double ms)
{
	tr_mark_named("id,total,who", shop, order, "id %d total %.2f by %s", id, 1.5 * id, "ann");
	tr_span_begin(shop, pay, "card %d", id);
	SPIN(ms);
	tr_span_end(shop, pay);
	tr_counter(shop, stock, 10 - id);
}

static KEEP void sweep(double ms)
{
	SPIN(ms);
}

int main(int argc, char **argv)
{
	double ms = strtod(argv[2], NULL);

	tr_mark(migrations, run, "early\n");
	prepare(ms);
	tr_mark(door, open);
	for (int id = 0; id < strtol(argv[1], NULL, 10); id++)
		serve(id, ms);
	tr_mark(door, close);
	sweep(ms);
	if (argc > 3 && open(argv[3], O_RDONLY) < 0)
		return 1;
	tr_mark(migrations, run, "late %d", argc);
	return 0;
}
