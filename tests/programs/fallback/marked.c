/* Hits a marker from under two plugins, too briefly for any sample. -DNAME=... makes a plugin. */
#include <dlfcn.h>
#include <stdlib.h>
#include <tr/mark.h>

#include "../spin.h"

#ifdef NAME

KEEP void NAME(void (*hit)(int), int which)
{
	hit(which);
}

#else

KEEP static void hit(int which)
{
	tr_mark(plugin, hit, "%d", which);
}

KEEP static void play(const char *path, const char *name, int which)
{
	void *library = dlopen(path, RTLD_NOW);

	if (!library)
		exit(1);
	((void (*)(void (*)(int), int))dlsym(library, name))(hit, which);
	dlclose(library);
}

KEEP static void outside(void)
{
	SPIN(10);
}

KEEP static void inside(void)
{
	SPIN(25);
}

int main(void)
{
	for (int i = 0; i < 10; i++) {
		play("./alpha.so", "alpha", 0);
		play("./omega.so", "omega", 1);
	}
	outside();
	tr_mark(door, open, "");
	inside();
	tr_mark(door, close, "");
	outside();
	return 0;
}

#endif
