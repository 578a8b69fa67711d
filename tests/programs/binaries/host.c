/*
 * Takes each step in turn: host STEP...
 *   open:FILE   runs a plugin, and closes it    memfd:FILE  the same from a copy in memory
 *   exec:FILE   becomes a copy in memory        sh:COMMAND  runs a shell command
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "../spin.h"

#define SPIN_MS 30

KEEP static void run_plugin(const char *path)
{
	void *plugin = dlopen(path, RTLD_NOW);
	void (*enter)(double) = plugin ? (void (*)(double))dlsym(plugin, "enter") : NULL;

	if (!enter)
		errx(1, "%s", dlerror());
	enter(SPIN_MS);
	dlclose(plugin);
}

static const char *copy_to_memory(const char *file)
{
	static char path[64];
	int from = open(file, O_RDONLY), to = memfd_create("hidden", 0);

	if (sendfile(to, from, NULL, 1 << 30) <= 0)
		err(1, "%s", file);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", to);
	return path;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		const char *step = strsep(&argv[i], ":");

		if (strcmp(step, "open") == 0)
			run_plugin(argv[i]);
		else if (strcmp(step, "memfd") == 0)
			run_plugin(copy_to_memory(argv[i]));
		else if (strcmp(step, "exec") == 0)
			return execl(copy_to_memory(argv[i]), "hidden", "30", NULL);
		else if (system(argv[i]) != 0) /* NOLINT(cert-env33-c) */
			return 1;
	}
	return 0;
}
