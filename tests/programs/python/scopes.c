/* Takes a source file, then names and first lines on standard input. Prints qualified names. */
#include "recorder/runtimes/python/scopes.h"

#include <stdio.h>

static char source[4 * MIB];

int main(int argc, char **argv)
{
	AUTO(python_scopes_free) struct python_scopes scopes = {};
	FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
	char name[256], line[16];
	size_t size;

	if (!file)
		return 1;
	size = fread(source, 1, sizeof(source), file);
	fclose(file);
	if (!python_scopes_read(&scopes, cursor_over(source, size)))
		return 1;
	while (scanf("%255s %15s", name, line) == 2)
		printf("%s%s\n", python_scopes_prefix(&scopes, name, strtoul(line, NULL, 10)),
		       name);
	return 0;
}
