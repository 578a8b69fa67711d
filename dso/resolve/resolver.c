#include "dso/resolve/resolver.h"

#include <errno.h>

#include "base/parking.h"
#include "dso/elf/hash.h"
#include "dso/resolve/candidates.h"
#include "dso/resolve/debuginfod.h"
#include "dso/resolve/match.h"

struct resolver {
	const struct resolve_options *options;
	const struct listener *listener;
	struct search_path places;
	struct debuginfod debuginfod;
};

/* How much a file can say of an address. */
enum debug_level {
	HAS_DYNAMIC_SYMBOLS,
	HAS_UNPROVEN_SYMBOLS,
	HAS_SYMBOLS,
	HAS_DWARF,
};

/* The search for one binary. */
struct dso_search {
	struct resolver *resolver;
	const struct dso_id *wanted;
	struct resolution *out;
	bool with_debug;
	struct candidates candidates;
	size_t tried;
	struct elf_file binary; /* once it is found */
	bool is_twin;		/* it has the code that ran, but is known to be another file */
	enum debug_level level, binary_level;
	bool met_impostor;
	bool debug_is_unconfirmed; /* nothing but the build-id speaks for it */
	bool out_of_memory;
};

struct resolver *resolver_new(const struct resolve_options *options,
			      const struct bundled_files *bundle, const struct listener *listener,
			      struct error *err)
{
	struct resolver *resolver = calloc(1, sizeof(*resolver));

	if (!resolver) {
		error_set_memory(err);
		return NULL;
	}
	resolver->options = options;
	resolver->listener = resolver->debuginfod.listener = listener;
	if (search_path_init(&resolver->places, options, bundle, err))
		return resolver;
	resolver_free(resolver);
	return NULL;
}

void resolver_free(struct resolver *resolver)
{
	if (!resolver)
		return;
	search_path_free(&resolver->places);
	free(resolver);
}

const struct store *resolver_store(const struct resolver *resolver)
{
	return &resolver->places.store;
}

static bool examine(const struct resolver *resolver, const struct candidate *candidate,
		    struct opened_file *file, struct error *reason)
{
	bool verify = resolver->options->verify;

	*file = (struct opened_file){
		.fd = candidate_open(candidate),
		.cookies.content = candidate->content,
		.memory = verify ? NULL : &resolver->places.store,
	};
	if (file->fd < 0 || !stamp_take(file->fd, &file->stamp))
		return fail(reason, "%s", errno == EINVAL ? "not a regular file" : strerror(errno));
	if (candidate->store && !store_verify(candidate->store, &candidate->content, file->fd,
					      verify || resolver->options->will_share)) {
		tell_warning(resolver->listener,
			     "%s is damaged, and is not used; the next recording of its original "
			     "replaces it",
			     candidate->path);
		return fail(reason, "it is damaged");
	}
	return elf_file_open(&file->elf, file->fd, reason);
}

static enum debug_level level_of(const struct elf_file *file)
{
	if (elf_file_has_dwarf(file))
		return HAS_DWARF;
	return elf_file_section(file, ".symtab", NULL) ? HAS_SYMBOLS : HAS_DYNAMIC_SYMBOLS;
}

static bool is_linked_to(const struct dso_search *search, int debug)
{
	return search->binary.elf && !search->is_twin && debug_link_matches(&search->binary, debug);
}

/*
 * Linkers hash the DWARF into a build-id, but not the symbol table. So without DWARF, two builds
 * that differ only in their names have one build-id.
 */
static enum debug_level proven_level(const struct dso_search *search,
				     const struct opened_file *file)
{
	const struct cookies *known = &search->wanted->identity.cookies;
	enum debug_level level = level_of(&file->elf);
	struct cookie names;

	if (level != HAS_SYMBOLS || cookie_equal(&known->content, &file->cookies.content))
		return level;
	/* For all that the trace knows, it is the very file. */
	if (!search->binary.elf && !known->content.len && elf_file_has_code(&file->elf))
		return level;
	names = hash_names(&file->elf);
	return cookie_equal(&known->names, &names) || is_linked_to(search, file->fd) ?
		       level :
		       HAS_UNPROVEN_SYMBOLS;
}

static void take(struct dso_search *search, const struct candidate *candidate,
		 struct opened_file *file, struct found_file *slot)
{
	const struct store *store = candidate->store;
	struct path origin;

	close_fd(&slot->fd);
	slot->fd = take_fd(&file->fd);
	slot->store = store;
	slot->content = candidate->content;
	slot->path = arena_string(&search->out->arena, candidate->path);
	slot->origin = store && store_origin(store, &candidate->content, &origin) ?
			       arena_string(&search->out->arena, origin.text) :
			       slot->path;
	search->out_of_memory |= !slot->path || !slot->origin;
	if (store)
		store_touch(store, &candidate->content, slot->fd);
}

static void take_binary(struct dso_search *search, const struct candidate *candidate,
			struct opened_file *file, enum match match)
{
	struct resolution *out = search->out;
	struct loads loads = file->elf.loads;

	search->binary_level =
		match == MATCH_PATH ? level_of(&file->elf) : proven_level(search, file);
	search->level = MAX(search->level, search->binary_level);
	search->is_twin = cookie_contradicts(&search->wanted->identity.cookies.content,
					     &file->cookies.content);
	take(search, candidate, file, &out->binary);
	out->match = match;
	if (!out->loads.len || match == MATCH_PATH) {
		loads.at = arena_copy(&out->arena, loads.at, loads.len * sizeof(*loads.at));
		search->out_of_memory |= loads.len && !loads.at;
		out->loads = loads;
	}
	search->binary = file->elf;
	file->elf = (struct elf_file){};
}

static void offer_debug(struct dso_search *search, const struct candidate *candidate,
			struct opened_file *file)
{
	enum debug_level level = proven_level(search, file);

	if (level <= search->level)
		return;
	if (search->binary.elf && !elf_file_has_code(&file->elf) && !file->cookies.names.len &&
	    debug_file_is_stale(&search->binary, candidate->path, file->fd, &file->elf)) {
		tell_warning(search->resolver->listener,
			     "%s is not used: its checksum is not the one that %s was linked to",
			     candidate->path, search->wanted->path);
		return;
	}
	search->debug_is_unconfirmed = !candidate->is_filed_as_debug && !file->cookies.code.len &&
				       !file->cookies.names.len;
	search->level = level;
	take(search, candidate, file, &search->out->debug);
}

static bool passes_checks(const struct dso_search *search, struct opened_file *file,
			  struct error *reason)
{
	const struct cookie *content = &search->wanted->identity.cookies.content;

	if (!search->resolver->options->verify || !content->len)
		return true;
	return opened_file_hash(file, reason) &&
	       (cookie_equal(content, &file->cookies.content) ||
		fail(reason, "its bytes differ, and --verify asks for the very file"));
}

static bool is_in_named_place(const struct resolve_options *options, int fd)
{
	vec_each (directory, &options->search)
		if (file_is_under(fd, *directory))
			return true;
	return options->sysroot && file_is_under(fd, options->sysroot);
}

/* Somebody else's trace could name any binary of ours, and get it back in a bundle. */
static bool may_be_shared(const struct dso_search *search, const struct candidate *candidate,
			  const struct opened_file *file, struct error *reason)
{
	const struct resolve_options *options = search->resolver->options;
	const struct cookies *known = &search->wanted->identity.cookies;

	return !options->will_share || !candidate->is_at_recorded_path || known->build_id.len ||
	       cookie_equal(&known->content, &file->cookies.content) ||
	       search->wanted->trace_is_local || is_in_named_place(options, file->fd) ||
	       fail(reason, "no checksum proves it, so it is passed on only from a directory that "
			    "you name ('--sysroot /' names them all)");
}

static bool consider(struct dso_search *search, const struct candidate *candidate,
		     struct error *reason)
{
	AUTO(opened_file_close) struct opened_file file = { .fd = -1 };
	const struct dso_id *wanted = search->wanted;
	enum match match;

	if (!examine(search->resolver, candidate, &file, reason))
		return candidate->is_long_shot && file.fd < 0;
	if (candidate->is_filed_as_debug) {
		if (cookie_contradicts(&wanted->identity.cookies.build_id, &file.elf.build_id))
			return fail(reason, "it is the debug file of another build");
		offer_debug(search, candidate, &file);
		return true;
	}
	if (search->binary.elf && !wanted->identity.cookies.build_id.len) {
		if (level_of(&file.elf) > search->level &&
		    debug_file_fits(&search->binary, file.fd, &file.elf))
			offer_debug(search, candidate, &file);
		return true;
	}
	if (search->binary.elf && level_of(&file.elf) <= search->level)
		return true;
	match = dso_id_match(wanted, &file, &search->met_impostor, reason);
	if (match == MATCH_NONE || !may_be_shared(search, candidate, &file, reason))
		return false;
	if (search->binary.elf || !elf_file_has_code(&file.elf))
		offer_debug(search, candidate, &file);
	else if (passes_checks(search, &file, reason))
		take_binary(search, candidate, &file, match);
	else
		return false;
	return true;
}

static bool wants_debug(const struct dso_search *search)
{
	return search->with_debug && search->level < HAS_DWARF;
}

static void try_candidates(struct dso_search *search)
{
	while (search->tried < search->candidates.list.len &&
	       (!search->binary.elf || wants_debug(search))) {
		const struct candidate *candidate = &search->candidates.list.at[search->tried++];
		struct error reason;

		if (!consider(search, candidate, &reason))
			buffer_printf(&search->out->trail, "  %s: %s\n", candidate->path,
				      reason.text);
	}
}

/* The binary may tell more than the trace did of where its debug file is. */
static void follow_binary(struct dso_search *search)
{
	const struct search_path *places = &search->resolver->places;
	struct cookies found = { .build_id = search->binary.build_id,
				 .content = search->out->binary.content };
	const char *link;

	if (!search->binary.elf || !wants_debug(search))
		return;
	candidates_for_debug(&search->candidates, places, &found);
	link = debug_link(&search->binary);
	if (link)
		candidates_for_debuglink(&search->candidates, places, search->wanted, link);
	try_candidates(search);
}

static void try_debuginfod(struct dso_search *search, enum fetch_kind kind)
{
	const struct cookie *build_id = &search->wanted->identity.cookies.build_id;
	struct error reason;
	struct path path;

	if (!build_id->len || !search->with_debug || !debuginfod_is_configured())
		return;
	if (!debuginfod_fetch(&search->resolver->debuginfod, kind, build_id,
			      path_base(search->wanted->path), &path, &reason)) {
		if (kind == FETCH_EXECUTABLE)
			buffer_printf(&search->out->trail, "  debuginfod: %s\n", reason.text);
		return;
	}
	candidates_add_path(&search->candidates, path.text);
	try_candidates(search);
}

/* A debug-only file has no code to be checked, and no segments to turn offsets into addresses. */
static void review_debug_file(struct dso_search *search)
{
	struct resolution *out = search->out;
	const char *reason;

	if (out->debug.fd < 0)
		return;
	if (search->met_impostor && search->debug_is_unconfirmed)
		reason = "it has no code to tell it from the other program with this build-id";
	else if (!out->loads.len)
		reason = "it holds debug information only, and the trace lacks the file's segments";
	else
		return;
	buffer_printf(&out->trail, "  %s: %s\n", out->debug.path, reason);
	close_fd(&out->debug.fd);
	search->level = search->binary_level;
}

static void trust_path(struct dso_search *search)
{
	vec_each (candidate, &search->candidates.list) {
		AUTO(opened_file_close) struct opened_file file = { .fd = -1 };
		struct error ignored;

		if (!candidate->is_at_recorded_path ||
		    !examine(search->resolver, candidate, &file, &ignored))
			continue;
		take_binary(search, candidate, &file, MATCH_PATH);
		return;
	}
}

static void explain_store(struct dso_search *search)
{
	const struct store *store = &search->resolver->places.store;
	const struct cookie *content = &search->wanted->identity.cookies.content;
	const char *state = "it has no copy, as none was made while recording";
	struct path origin;

	if (search->resolver->places.bundle)
		buffer_printf(&search->out->trail, "  the bundle: it has no such file\n");
	if (content->len && access(store_file(store, content).text, F_OK) == 0)
		return;
	if (content->len && store_origin(store, content, &origin))
		state = "its copy was pruned or deleted (TR_CACHE_SIZE sets how much is kept)";
	else if (search->wanted->was_stored)
		state = "it has no copy; the recorder left one in its own store";
	buffer_printf(&search->out->trail, "  the store%s%s: %s\n",
		      store->root.text[0] ? " in " : "", store->root.text, state);
}

static void search_free(struct dso_search *search)
{
	elf_file_close(&search->binary);
	candidates_free(&search->candidates);
}

bool resolver_find(struct resolver *resolver, const struct dso_id *wanted, bool with_debug,
		   struct resolution *out, struct error *err)
{
	AUTO(search_free)
	struct dso_search search = {
		.resolver = resolver, .wanted = wanted, .out = out, .with_debug = with_debug
	};

	*out = (struct resolution){ .resolver = resolver,
				    .wanted = *wanted,
				    .binary.fd = -1,
				    .debug.fd = -1,
				    .may_be_foreign = resolver->places.bundle != NULL,
				    .loads = wanted->loads };
	candidates_for_binary(&search.candidates, &resolver->places, wanted);
	try_candidates(&search);
	if (!search.binary.elf)
		try_debuginfod(&search, FETCH_EXECUTABLE);
	follow_binary(&search);
	if (wants_debug(&search))
		try_debuginfod(&search, FETCH_DEBUG_FILE);
	review_debug_file(&search);
	/* The binary may have been found after its debug file. */
	out->has_unproven_names = search.level == HAS_UNPROVEN_SYMBOLS &&
				  !(out->debug.fd >= 0 && is_linked_to(&search, out->debug.fd));
	if (!search.binary.elf && out->debug.fd >= 0)
		out->match = wanted->identity.cookies.build_id.len ? MATCH_BUILD_ID : MATCH_CONTENT;
	if (out->match == MATCH_NONE && resolver->options->trust_path)
		trust_path(&search);
	if (out->match == MATCH_NONE)
		explain_store(&search);
	out->binary.fd = park(out->binary.fd);
	out->debug.fd = park(out->debug.fd);
	out->has_dwarf = search.level == HAS_DWARF;
	if (search.out_of_memory || search.candidates.paths.failed || out->trail.failed)
		return fail_memory(err);
	return true;
}

void resolution_free(struct resolution *resolution)
{
	if (!resolution->resolver)
		return;
	parked_close(&resolution->binary.fd);
	parked_close(&resolution->debug.fd);
	buffer_free(&resolution->trail);
	arena_free(&resolution->arena);
}

const char *resolution_path(const struct resolution *resolution)
{
	if (resolution->match == MATCH_NONE || resolution->match == MATCH_EMBEDDED)
		return NULL;
	return resolution->binary.fd >= 0 ? resolution->binary.path : resolution->debug.path;
}

const char *resolution_debug_path(const struct resolution *resolution)
{
	return resolution_path(resolution) && resolution->debug.fd >= 0 ? resolution->debug.path :
									  NULL;
}

static int open_if_fitting(const struct resolution *resolution, const struct candidate *candidate,
			   const struct dwarf_link *link)
{
	const struct resolver *resolver = resolution->resolver;
	AUTO(opened_file_close) struct opened_file file = { .fd = -1 };
	struct error ignored;

	if (!examine(resolver, candidate, &file, &ignored) || !dwarf_link_matches(link, file.fd))
		return -1;
	/* A package has no id, so only its path ties the whole of it to the binary. */
	if (resolver->options->will_share && link->kind == DWARF_LINK_DWP &&
	    !candidate->content.len && !owner_may_name(resolution_owner(resolution), file.fd) &&
	    !is_in_named_place(resolver->options, file.fd))
		return -1;
	if (candidate->store)
		store_touch(candidate->store, &candidate->content, file.fd);
	return take_fd(&file.fd);
}

int resolution_open_linked(struct resolution *resolution, const struct dwarf_link *link,
			   unsigned index, struct path *path)
{
	AUTO(candidates_free) struct candidates candidates = {};
	struct resolver *resolver = resolution->resolver;
	const char *debug_path =
		resolution->debug.fd >= 0 ? resolution->debug.origin : resolution->binary.origin;
	struct error ignored;

	candidates_for_linked(&candidates, &resolver->places, &resolution->wanted,
			      &resolution->binary.content, debug_path, link);
	vec_each (candidate, &candidates.list) {
		AUTO_CLOSE int fd = open_if_fitting(resolution, candidate, link);

		if (fd >= 0 && !index--) {
			*path = path_printf("%s", candidate->path);
			return take_fd(&fd);
		}
	}
	if (index || link->kind != DWARF_LINK_ALT || !debuginfod_is_configured() ||
	    !debuginfod_fetch(&resolver->debuginfod, FETCH_DEBUG_FILE, &link->id,
			      path_base(link->name), path, &ignored))
		return -1;
	resolution->may_be_foreign = true;
	return open_if_fitting(resolution, &(struct candidate){ .path = path->text, .fd = -1 },
			       link);
}

static int open_for_symbolizer(void *context, const struct dwarf_link *link, unsigned attempt)
{
	struct path path;

	return resolution_open_linked(context, link, attempt, &path);
}

struct dso_files resolution_files(struct resolution *resolution)
{
	return (struct dso_files){
		.binary = resolution->binary.fd,
		.debug = resolution->debug.fd,
		.label = resolution->wanted.path,
		.open_linked = open_for_symbolizer,
		.context = resolution,
	};
}
