#include "reader/profile/roles.h"

#include <ctype.h>

#include "base/io.h"
#include "base/parking.h"
#include "dso/elf/symtab.h"

/* A function that is surely CPython's, or surely not. */
struct landmark {
	uint64_t address;
	bool is_python;
};

struct landmarks {
	VEC(struct landmark) all; /* by address */
	bool has_python;
};

static bool starts_with_any(const char *text, const char *const *prefixes)
{
	while (*prefixes && !starts_with(text, *prefixes))
		prefixes++;
	return *prefixes;
}

/* The launcher of a shared libpython has no flag, and nothing but a main(). */
bool binary_is_only_interpreter(const struct binary *binary)
{
	const char *name = path_base(binary->record.path);

	if (binary->record.kind != OBJECT_FILE)
		return false;
	if (starts_with(name, "libpython"))
		return binary->record.flags & OBJECT_INTERPRETER;
	return starts_with(name, "python") &&
	       (!name[strlen("python")] || isdigit((unsigned char)name[strlen("python")]));
}

static bool is_python_name(const char *name)
{
	name += *name == '_';
	return starts_with(name, "Py") && (name[2] == '_' || isupper((unsigned char)name[2])) &&
	       !starts_with(name, "PyInit_");
}

/* All that CPython exports begins with Py or _Py. A module's PyInit_ may be anyone's. */
static bool add_landmark(struct landmarks *landmarks, uint64_t address, const char *name,
			 bool is_global)
{
	struct landmark landmark = { .address = address, .is_python = is_python_name(name) };

	landmarks->has_python |= landmark.is_python;
	return (!landmark.is_python && (!is_global || !*name || starts_with(name, "PyInit_"))) ||
	       vec_push(&landmarks->all, landmark);
}

static bool read_landmarks(struct landmarks *landmarks, int ticket)
{
	AUTO_CLOSE int fd = ticket < 0 ? -1 : parked_open(ticket);
	AUTO(elf_file_close) struct elf_file file = {};
	struct symtab table;
	struct error ignored; /* naming has told of it */

	if (fd < 0 || !elf_file_open(&file, fd, &ignored))
		return true;
	table = symtab_fullest(&file);
	symtab_each (symbol, &table)
		if (GELF_ST_TYPE(symbol.entry.st_info) == STT_FUNC &&
		    !add_landmark(landmarks, symbol.entry.st_value, symbol.name,
				  GELF_ST_BIND(symbol.entry.st_info) != STB_LOCAL))
			return false;
	return true;
}

static int compare_landmarks(const void *left, const void *right)
{
	const struct landmark *a = left, *b = right;

	return COMPARE(a->address, b->address) ?: COMPARE(a->is_python, b->is_python);
}

static const struct landmarks *landmarks_of(struct role_finder *finder, struct binary *binary)
{
	const struct resolution *resolution = &binary->resolution;
	struct landmarks *landmarks = arena_intern(&finder->arena, &finder->programs,
						   binary->record.id, 0, sizeof(*landmarks));

	if (!landmarks || landmarks->all.len)
		return landmarks;
	if (resolution_path(resolution) && (!read_landmarks(landmarks, resolution->binary.fd) ||
					    !read_landmarks(landmarks, resolution->debug.fd)))
		return NULL;
	vec_each (symbol, &binary->symbols) {
		struct site site = { .binary = binary, .offset = symbol->range.start };

		if (symbol->depth &&
		    !add_landmark(landmarks, site_address(&site), symbol->places->function,
				  !*symbol->places->unit))
			return NULL;
	}
	vec_sort(&landmarks->all, compare_landmarks);
	return landmarks;
}

/*
 * The name of a static function says nothing, and a stripped file has none. But a linker keeps a
 * library's code together, so what lies between two functions of CPython is CPython's too.
 */
static bool lies_within_python(const struct landmarks *landmarks, uint64_t address)
{
	const struct landmark *at = landmarks->all.at;
	size_t low = 0, high = landmarks->all.len;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (at[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low && low < landmarks->all.len && at[low - 1].is_python && at[low].is_python;
}

/* What libc exports has a name, but not the memcpy that it chose for this CPU, or _int_free. */
static bool is_housekeeping(const char *name)
{
	static const char *const decorations[] = { "GI_", "libc_", "new_", NULL };
	static const char *const prefixes[] = {
		"malloc",	  "calloc",	  "realloc",	  "free",	  "cfree",
		"int_",		  "mem",	  "wmem",	  "str",	  "wcs",
		"bcmp",		  "mmap",	  "munmap",	  "madvise",	  "pthread_mutex_",
		"pthread_cond_",  "pthread_self", "pthread_gets", "pthread_sets", "sem_",
		"errno_location", "tls_get_addr", "dl_runtime_",  "dl_tlsdesc",	  "ctype_",
		"lll_",		  NULL,
	};

	for (name += strspn(name, "_"); starts_with_any(name, decorations);)
		name = strchr(name, '_') + strspn(strchr(name, '_'), "_");
	return !*name || starts_with_any(name, prefixes);
}

static enum site_role role_by_name(const struct binary *binary, const char *name)
{
	static const char *const system[] = { "libc.", "libc-",	 "libpthread",	"libdl",
					      "ld-",   "[vdso]", "libtr-agent", NULL };
	static const char *const allocators[] = { "libjemalloc", "libtcmalloc", "libmimalloc",
						  NULL };
	const char *library = path_base(binary->record.path);

	/* With -X perf, CPython calls each function through a trampoline of that name. */
	if (starts_with(name, "py::"))
		return ROLE_TRAMPOLINE;
	if (is_python_name(name) && ends_with(name, "@plt"))
		return ROLE_INTERPRETER;
	/* Nameless code in no file that CPython itself calls is from its JIT. */
	if (starts_with_any(library, allocators) ||
	    (binary->record.kind == OBJECT_ANONYMOUS && !*name))
		return ROLE_HOUSEKEEPING;
	if (starts_with_any(library, system))
		return is_housekeeping(name) ? ROLE_HOUSEKEEPING : ROLE_SYSTEM;
	return ROLE_OTHER;
}

static enum site_role role_in_program(const struct landmarks *landmarks, const struct site *site,
				      const char *name)
{
	if (ends_with(name, "@plt"))
		return ROLE_HOUSEKEEPING;
	if (!landmarks->has_python || is_python_name(name) ||
	    lies_within_python(landmarks, site_address(site)))
		return ROLE_INTERPRETER;
	return ROLE_OTHER;
}

bool roles_assign(struct role_finder *finder, struct profile *profile)
{
	vec_each (site, &profile->sites) {
		const struct landmarks *landmarks;
		const char *name;

		if (site->is_part)
			continue;
		name = site->frame_count ? profile->frames.at[site->first_frame].place.function :
					   "";
		if (binary_is_script(site->binary))
			site->role = ROLE_SCRIPT;
		else if (binary_is_only_interpreter(site->binary))
			site->role = ROLE_INTERPRETER;
		else if (!(site->binary->record.flags & OBJECT_INTERPRETER))
			site->role = role_by_name(site->binary, name);
		else if ((landmarks = landmarks_of(finder, site->binary)))
			site->role = role_in_program(landmarks, site, name);
		else
			return false;
	}
	return true;
}

void role_finder_free(struct role_finder *finder)
{
	map_each (entry, &finder->programs) {
		vec_free(&((struct landmarks *)entry->value.pointer)->all);
	}
	map_free(&finder->programs);
	arena_free(&finder->arena);
}
