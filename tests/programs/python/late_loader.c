/* Loads the libpython that is its first argument, deletes it, and is then like python3. */
#include <dlfcn.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
	int (*run)(int, char **) = library ? dlsym(library, "Py_BytesMain") : NULL;

	if (!run || unlink(argv[1]) != 0)
		return 1;
	argv[1] = argv[0];
	return run(argc - 1, argv + 1);
}
