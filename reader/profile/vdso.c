#include "reader/profile/vdso.h"

#include <fcntl.h>
#include <sys/auxv.h>

#include "base/io.h"
#include "dso/elf/hash.h"

#define LARGEST_VDSO (64 * KIB)

/* The store has the vdso only if it was sampled, but this kernel may be the one that ran. */
static int copy_own_vdso(const struct identity *known)
{
	AUTO_CLOSE int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
	AUTO_CLOSE int copy = open_scratch();
	char image[LARGEST_VDSO];
	struct cookies own;

	if (known->size > sizeof(image) ||
	    !read_at(memory, image, known->size, getauxval(AT_SYSINFO_EHDR)) ||
	    !write_all(copy, image, known->size) || !hash_file(copy, &own) ||
	    !cookie_equal(&own.build_id, &known->cookies.build_id) ||
	    cookie_contradicts(&own.content, &known->cookies.content))
		return -1;
	return take_fd(&copy);
}

bool profile_find_vdso(struct profile *profile, const struct binary *binary, struct resolution *out,
		       struct error *err)
{
	struct dso_id wanted = { .path = "/[vdso]",
				 .identity = binary->record.identity,
				 .loads = binary->record.loads };

	if (!resolver_find(profile->resolver, &wanted, false, out, err))
		return false;
	if (out->binary.fd < 0)
		out->binary.fd = copy_own_vdso(&wanted.identity);
	return true;
}
