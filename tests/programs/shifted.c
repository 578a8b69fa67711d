/* shifted OFFSET: has a hit before and after one of a child that is in a time namespace. */
#define _GNU_SOURCE
#include <sys/wait.h>
#include <tr/mark.h>
#include <unistd.h>

#include "time_namespace.h"

int main(int argc, char **argv)
{
	tr_mark(app, before);
	shift_children(argv[argc - 1]);
	if (fork() == 0) {
		tr_mark(app, child);
		return 0;
	}
	wait(NULL);
	tr_mark(app, after);
	return 0;
}
