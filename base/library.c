#include "base/library.h"

#include <dlfcn.h>

bool library_load(const char *file, const char *const *names, void *functions, struct error *err)
{
	void *library = dlopen(file, RTLD_LAZY);

	for (size_t i = 0; library && names[i]; i++) {
		void *function = dlsym(library, names[i]);

		if (!function)
			return fail(err, "%s is too old: it has no %s", file, names[i]);
		memcpy((char *)functions + i * sizeof(function), &function, sizeof(function));
	}
	return library || fail(err, "%s", dlerror());
}
