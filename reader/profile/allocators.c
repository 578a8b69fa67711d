#include "reader/profile/allocators.h"

#include <strings.h>

#include "base/io.h"
#include "base/word_list.h"
#include "dso/symbolize/demangle.h"
#include "reader/profile/libraries.h"
#include "reader/profile/roles.h"

enum heap_role {
	HEAP_ROLE_ASKER,   /* the program's own */
	HEAP_ROLE_RUNTIME, /* libc, CPython and numpy, which ask for themselves if nobody called */
	HEAP_ROLE_CONTAINER, /* the standard libraries of C++ and Rust, and their like */
	HEAP_ROLE_ALLOCATOR, /* malloc, operator new and their thin wrappers */
};

/* Whether the text is a word of each list in turn, in either case. */
static bool is_spelled_by(const char *text, const char *const *lists)
{
	size_t len;

	if (!*lists)
		return !*text;
	words_each (word, len, *lists)
		if (strncasecmp(text, word, len) == 0 && is_spelled_by(text + len, lists + 1))
			return true;
	return false;
}

/*
 * That a name ends in "alloc" says nothing: leak_alloc() and via_malloc() are a program's own. So
 * what stands before and behind the verb must be known too.
 */
static bool is_allocator(const char *name)
{
	static const char *const wrappers[] = {
		"|x|xn|x2|x2n|xi|z|ztry|e|safe_|checked_|wrap_|rpl_|libc_|je_|tc_|mi_|g_|g_try_|"
		"CRYPTO_|OPENSSL_|sqlite3|sqlite3_|sqlite3Mem|sqlite3Db|db|PyMem_|PyMem_Raw|PyObject_|"
		"av_|uv__|pg_|ruby_x|Perl_safesys|luaM_|gnat_|gmp_default_|llvm::safe_|",
		"malloc|calloc|realloc|zalloc|valloc|memalign|posix_memalign|aligned_alloc|mmap|"
		"strdup|strndup|memdup|asprintf|vasprintf|",
		"|0|2|64|z|_|_n|0_n|array|_array|_usable|_usable_internal|Zero|Raw|RawNN|RawFinish|"
		"Finish|OrFree|",
		NULL,
	};
	static const char *const others[] = {
		"g_slice_alloc|g_slice_alloc0|ngx_alloc|l_alloc|xpalloc|llvm::allocate_buffer|"
		"obstack_begin|obstack_newchunk|",
		NULL
	};
	const char *bare = name + strspn(name, "_");

	return is_spelled_by(bare, wrappers) || is_spelled_by(bare, others) ||
	       starts_with_one(name, "operator new|__rust_alloc|__rust_realloc|__rdl_|__rg_|"
				     "__rustc::|") ||
	       ends_with(name, "::operator new") || ends_with(name, "::operator new[]") ||
	       strstr(name, " as core::alloc::global::GlobalAlloc>::");
}

static enum heap_role role_of_name(const char *linker_name, const char *name)
{
	static const char containers[] =
		"std::|__gnu_cxx::|__gnu_pbds::|__cxxabiv1::|__cxa_|absl::|boost::container::|"
		"boost::unordered::|boost::multi_index::|boost::circular_buffer|boost::make_shared|"
		"llvm::SmallVector|llvm::DenseMap|QArrayData::|";

	if (is_allocator(name))
		return HEAP_ROLE_ALLOCATOR;
	if (name_is_rust(linker_name) ? name_is_of_rust_library(name) :
					starts_with_one(name, containers))
		return name_only_invokes(name) ? HEAP_ROLE_ASKER : HEAP_ROLE_CONTAINER;
	return streq(name, "_start") ? HEAP_ROLE_RUNTIME : HEAP_ROLE_ASKER;
}

/* Code that several functions share is the program's if any of them is. */
static bool find_by_name(struct map *by_name, const char *names, enum heap_role *role)
{
	AUTO(buffer_free) struct buffer one = {};
	uintptr_t known = map_get(by_name, (uintptr_t)names, 0);

	*role = known ? known - 1 : HEAP_ROLE_ALLOCATOR;
	for (const char *rest = names; rest && !known;) {
		const char *linker_name = name_take_folded(&rest, &one);
		AUTO_FREE char *name = name_plain(linker_name);
		enum heap_role own;

		if (!name || one.failed)
			return false;
		own = role_of_name(linker_name, name);
		*role = MIN(*role, own);
	}
	return known || map_put(by_name, (uintptr_t)names, 0, *role + 1);
}

static bool is_of_numpy(const struct binary *binary)
{
	/* A project of the user's may lie in a folder called numpy. */
	return contains_one(binary->record.path,
			    "-packages/numpy/|/numpy.libs/|/numpy/core/|/numpy/_core/|/numpy/lib/|"
			    "<__array_function__ internals>|");
}

static enum heap_role role_of_binary(const struct site *site)
{
	const char *library = path_base(site->binary->record.path);

	if (starts_with_one(library, "libjemalloc|libtcmalloc|libmimalloc|libtr-agent|"))
		return HEAP_ROLE_ALLOCATOR;
	if (site->role <= ROLE_TRAMPOLINE || is_of_numpy(site->binary) ||
	    strstr(site->binary->record.path, "/lib-dynload/") ||
	    starts_with_one(library, "libc.|libc-2|libpthread|libdl.|libdl-|ld-|libgcc_s.|"
				     "libstdc++.|libc++.|libc++abi.|libstd-|"))
		return HEAP_ROLE_RUNTIME;
	return HEAP_ROLE_ASKER;
}

static bool find_role(struct map *by_name, const struct site *site,
		      const struct inline_frame *frame, enum heap_role *role)
{
	if (site->role == ROLE_SCRIPT) {
		/* What numpy makes as it is imported is its own. */
		*role = is_of_numpy(site->binary) && !streq(frame->place.function, "<module>") ?
				HEAP_ROLE_RUNTIME :
				HEAP_ROLE_ASKER;
		return true;
	}
	/* One row for each says more than the many functions of CPython's that they call. */
	if (streq(frame->place.function, "Py_InitializeFromConfig") ||
	    streq(frame->place.function, "Py_FinalizeEx")) {
		*role = HEAP_ROLE_ASKER;
		return true;
	}
	if (!find_by_name(by_name, frame->place.function, role))
		return false;
	/* With line tables alone, an inlined function has a bare name, such as push_back. */
	if (!*role && frame->is_inlined && !name_is_mangled(frame->place.function) &&
	    contains_one(frame->place.file, "/include/c++/|/library/alloc/src/|/library/core/src/|"
					    "/library/std/src/|/hashbrown-|"))
		*role = HEAP_ROLE_CONTAINER;
	*role = *role ?: role_of_binary(site);
	return true;
}

/* A live profile has the site from the last time, but its frames have moved. */
static bool add_outer_part(struct profile *profile, uint32_t index, uint32_t frame_count)
{
	struct site part = profile->sites.at[index];
	uint32_t at = part.outer_part ?: profile->sites.len;

	part.frame_count = frame_count;
	part.outer_part = 0;
	part.is_part = true;
	if (!vec_extend(&profile->sites, (size_t)at + 1))
		return false;
	profile->sites.at[at] = part;
	profile->sites.at[index].outer_part = at;
	return true;
}

bool allocators_assign(struct map *by_name, struct profile *profile)
{
	for (uint32_t i = 0; i < profile->sites.len; i++) {
		struct site *site = &profile->sites.at[i];
		enum heap_role role = role_of_binary(site);
		uint32_t count = site->frame_count;

		if (site->is_part)
			continue;
		for (; count; count--) {
			if (!find_role(by_name, site,
				       &profile->frames.at[site->first_frame + count - 1], &role))
				return false;
			if (role == HEAP_ROLE_ASKER)
				break;
		}
		site->heap_role = role;
		if ((site->outer_part || (count && count < site->frame_count)) &&
		    !add_outer_part(profile, i, count ?: site->frame_count))
			return false;
	}
	return true;
}

static const struct site *site_at(const struct profile *profile, const struct indices *path,
				  size_t depth)
{
	return &profile->sites.at[path->at[depth]];
}

/* A stripped library has no name for the static function behind its wrapper. */
static bool serves_allocator(const struct profile *profile, const struct indices *path,
			     size_t depth)
{
	const struct site *site = site_at(profile, path, depth);
	const struct site *caller =
		depth + 1 < path->len ? site_at(profile, path, depth + 1) : NULL;

	return caller && caller->heap_role == HEAP_ROLE_ALLOCATOR &&
	       caller->binary == site->binary && site->frame_count &&
	       !*profile->frames.at[site->first_frame].place.function;
}

/* The depth of the first site whose role is at most `role`, or the length of the path. */
static size_t find_site(const struct profile *profile, const struct indices *path,
			enum heap_role role)
{
	size_t depth = 0;

	while (depth < path->len && (site_at(profile, path, depth)->heap_role > role ||
				     serves_allocator(profile, path, depth)))
		depth++;
	return depth;
}

/* An object that an extension had CPython make is Python's, if a script called the extension. */
static size_t find_script(const struct profile *profile, const struct indices *path, size_t asker)
{
	bool is_object = false;

	for (size_t depth = 0; depth < path->len; depth++) {
		const struct site *site = site_at(profile, path, depth);

		if (depth < asker)
			is_object |= site->role == ROLE_INTERPRETER;
		else if (!is_object)
			break;
		else if (site->role == ROLE_SCRIPT && site->heap_role == HEAP_ROLE_ASKER)
			return depth;
	}
	return asker;
}

void allocators_trim(const struct profile *profile, struct indices *path)
{
	size_t depth = find_script(profile, path, find_site(profile, path, HEAP_ROLE_ASKER));

	if (depth == path->len)
		depth = MIN(find_site(profile, path, HEAP_ROLE_RUNTIME), path->len - 1);
	vec_drop_front(path, depth);
	path->at[0] = site_at(profile, path, 0)->outer_part ?: path->at[0];
}
